"""Scoring of image sets: metrics, protocols, evaluation models and records."""
