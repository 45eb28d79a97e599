"""Environments: tabular models, their file format, generators and gymnax."""
