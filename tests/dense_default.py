"""The default Rec-NAC's update in plain NumPy, with every matrix written out.

It shares no code with the package. θ is all the weights in one vector, the cell is in complex
numbers, and derivatives are central differences.
"""

import itertools

import numpy as np
from scipy import linalg, special

LEVELS = 1, 0.6, 0.3, 0.12, 0.04, 0
MIXTURES = np.array([(1 - a, a - b, b) for a, b in itertools.product(LEVELS, LEVELS) if a >= b])


def with_one(features):
    return np.concatenate([features, np.ones_like(features[..., :1])], axis=-1)


class Learner:
    """For integer observations and discrete actions."""

    def __init__(self, settings, biases, inputs, head, layer):
        self.settings, self.iteration, self.averages = settings, 0, {}
        parts = biases, inputs, head, layer
        self.shapes = [part.shape for part in parts]
        self.sizes = [part.size for part in parts]
        self.theta = np.concatenate([np.ravel(part) for part in parts])
        self.width, self.actions = len(biases), head.shape[1]
        self.critics, self.mixture = np.zeros((3, len(head))), np.array([0, 0, 1.0])

    def average(self, name, value, rate):
        old = self.averages.get(name, 0)
        self.averages[name] = old + max(rate, 1 / (self.iteration + 1)) * (value - old)
        return self.averages[name]

    def split(self, theta):
        parts = np.split(theta, np.cumsum(self.sizes)[:-1])
        return [x.reshape(shape) for x, shape in zip(parts, self.shapes, strict=True)]

    def run(self, theta, history, before):
        """The features and a 1, [T + 1, B, F + 1], and the logits, [T + 1, B, A]."""
        biases, u, head, layer = self.split(theta)
        choices = self.actions + 1
        observations = (len(u) - choices) // (choices + 1)
        acted = np.where(history.first, self.actions, history.previous_action)
        pair = observations + choices + history.observation * choices + acted
        drives = 3 * (u[history.observation] + u[observations + acted] + u[pair]) / 2**0.5
        gate, angle, real, imaginary = np.split(drives, 4, axis=-1)
        gate = special.expit(1.5 * biases[: self.width // 2] + gate)
        angle = 4 * np.arctan(0.1 * (1.5 * biases[self.width // 2 :] + angle))
        factors = (1 - gate**2) * np.exp(1j * angle) * ~history.first[..., None]
        memory, hiddens = before[:, : self.width // 2] + 1j * before[:, self.width // 2 :], []
        for factor, written in zip(factors, gate * (real + 1j * imaginary), strict=True):
            memory = factor * memory + written
            hiddens.append(np.hstack([memory.real, memory.imag]))
        hiddens = np.array(hiddens)
        value, gate = (with_one(hiddens) @ x.T * 1.5 / (self.width + 1) ** 0.5 for x in layer)
        features = with_one(np.concatenate([hiddens, value * np.tanh(gate)], axis=-1))
        return features, features @ head / (len(head) - 1) ** 0.5

    def derivatives(self, history, before):
        """Those of `run` by θ, which is their last axis."""
        above, below = (
            [self.run(self.theta + nudge, history, before) for nudge in np.eye(len(self.theta)) * x]
            for x in (1e-5, -1e-5)
        )
        return [
            np.stack([(a[k] - b[k])[:-1] / 2e-5 for a, b in zip(above, below, strict=True)], -1)
            for k in (0, 1)
        ]

    def criticise(self, index, features, rewards, ended, discount, trace_decay, whitening):
        """One critic's errors, from before its step."""
        values, errors = features @ self.critics[index], np.zeros(features.shape[:2])
        for t in reversed(range(len(rewards))):
            later = values[t + 1] + trace_decay * errors[t + 1]
            errors[t] = rewards[t] + discount * ~ended[t] * later - values[t]
        errors, features = errors[:-1], features[:-1]
        pull = np.einsum("tb,tbm->m", errors, features) / errors.size
        change = whitening @ pull
        best = pull @ change / np.mean((features @ change) ** 2)
        self.critics[index] += (
            (self.settings.critic_step_size if index == 2 else 0.5) * min(1, best) * change
        )
        return errors

    def mix(self, estimates, features, scores, whitening, remaining):
        centred = estimates - estimates.mean(axis=(1, 2), keepdims=True)
        by_lane = np.einsum("itb,tbf,tba->bifa", centred / centred.std(), features, scores)
        first, second = (half.sum(axis=0) for half in np.split(by_lane, 2))
        shared = np.einsum("ifa,fg,jga->ij", first, whitening, second)
        apart = np.einsum("ifa,fg,jga->ij", first - second, whitening, first - second)
        signal = self.average("signal", 2 * (shared + shared.T), 0.01)
        noise = self.average("noise", apart, 0.01)
        prior = 0.002 + 0.5 * (2 / first[0].size / (self.iteration + 1)) ** 0.5
        patience = 3 * 40 ** ((1 - self.mixture[0]) ** 3)
        left, signal = (remaining + 0.02) ** 0.5 / patience * noise, signal + prior * noise
        cosines = []
        for w in MIXTURES:
            along = w @ signal[-1]
            square = max(w @ signal @ w, along**2 / signal[-1, -1], prior * w @ noise @ w)
            cosines.append(along / (square + w @ left @ w) ** 0.5)
        self.mixture += 0.1 * (MIXTURES[np.argmax(np.maximum(cosines, 0))] - self.mixture)
        return np.tensordot(self.mixture, estimates, 1)

    def preconditioner(self, squares, damping, moments, whitening):
        cell = np.s_[: self.sizes[0] + self.sizes[1]]
        diagonal = 2 / (damping[cell] * (1 + squares[cell] / damping[cell]) ** 0.85)
        for_head = np.kron(whitening, np.eye(self.actions)) * (len(whitening) - 1) / 0.083
        inputs = [*range(self.width), -1]
        moments = moments[inputs][:, inputs]
        units = self.split(squares)[3].sum(axis=-1).ravel() / np.trace(moments) + 2 * damping[-1]
        for_layer = np.kron(np.diag(1 / units), inverse(moments, 0.01))
        return linalg.block_diag(np.diag(diagonal), for_head, for_layer)

    def update(self, history, before, rewards, discount, progress):
        given, remaining, ended = self.settings, 1 - progress, history.first[1:]
        features, logits = self.run(self.theta, history, before)
        slopes, jacobian = self.derivatives(history, before)
        chances, count = special.softmax(logits[:-1], axis=-1), rewards.size

        stops = np.where(ended, 1, 1 - discount)
        level = self.average("reward", rewards.mean(), 0.05) / self.average(
            "stop", stops.mean(), 0.05
        )
        rewards = rewards - level * stops
        rewards /= self.average("variance", np.mean(rewards**2) / (1 - discount**2), 0) ** 0.5

        played = features[:-1]
        moments = self.average("moments", np.einsum("tbm,tbn->mn", played, played) / count, 0.22)
        whitening = inverse(moments, 0.05)
        horizons = (0, 0), (discount, 0.5), (discount, given.trace_decay)
        estimates = np.array(
            [
                self.criticise(index, features, rewards, ended, *horizon, whitening)
                for index, horizon in enumerate(horizons)
            ]
        )
        errors, scores = estimates[-1], np.eye(self.actions)[history.action[:-1]] - chances
        advantages = self.mix(estimates, played, scores, whitening, remaining)
        boldness = 1 + 2 * self.mixture[0]

        spread = self.average("spread", errors.var(), 0.084) ** 0.5
        floor = -1 / (given.optimism * remaining**2)
        advantages = np.maximum((advantages - advantages.mean()) / spread, floor)
        targets = (advantages - advantages.mean())[..., None] * scores
        surprises = -np.log(chances)
        entropy = np.sum(chances * surprises, axis=-1, keepdims=True)
        targets += given.entropy * boldness * remaining**2 * chances * (surprises - entropy)
        targets += given.barrier * remaining**2 * (1 / self.actions - chances)
        gain = (given.value_weight / spread) ** 0.5
        value_rows = gain * np.einsum("tbmp,m->tbp", slopes, self.critics[-1])
        gradient = np.einsum("tba,tbap->p", targets, jacobian)
        gradient += np.einsum("tb,tbp->p", 0.35 * gain * (errors - errors.mean()), value_rows)
        gradient /= count

        some = np.s_[:, : given.fisher_batch]
        centred = (jacobian - np.einsum("tba,tbap->tbp", chances, jacobian)[:, :, None])[some]
        rows = chances[some][..., None] ** 0.5 * centred, value_rows[some][:, :, None]
        rows = np.concatenate([*rows, (0.4 * given.damping) ** 0.5 * jacobian[some]], axis=2)
        rows = rows.reshape(-1, len(gradient))
        factors = 12, 1, 0.03 / (len(moments) - 1), 0.6 / self.width
        damping = given.damping * np.repeat(factors, self.sizes)
        matrix = rows.T @ rows / errors[some].size + np.diag(damping)
        squares = self.average("squares", gradient**2 * count, 0.05)
        preconditioner = self.preconditioner(squares, damping, moments, whitening)

        # Conjugate gradients give the best point of a Krylov space, which is found here directly.
        basis = [preconditioner @ gradient]
        for _ in range(given.solver_steps - 1):
            basis.append(preconditioner @ (matrix @ basis[-1]))
        basis = np.linalg.qr(np.transpose(basis))[0]
        omega = basis @ np.linalg.solve(basis.T @ matrix @ basis, basis.T @ gradient)

        limit = given.max_kl * boldness * remaining
        length = min(given.step_size, (2 * limit / (omega @ gradient)) ** 0.5)
        moved = self.run(self.theta + length * omega, history, before)[1]
        divergences = special.rel_entr(chances, special.softmax(moved[:-1], axis=-1)).sum(axis=-1)
        self.shortened = divergences[:, -given.fisher_batch :].mean() / limit
        self.theta = self.theta + length * omega / max(1, self.shortened) ** 0.5
        if self.iteration:
            head = self.split(self.theta)[2]
            head *= np.exp(given.sharpening * 9 * progress**9 / self.iteration)
        self.iteration += 1


def inverse(moments, ridge):
    return np.linalg.inv(moments + np.diag(ridge + 1e-4 * np.diag(moments)))
