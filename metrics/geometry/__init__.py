"""Geometry Score (Khrulkov and Oseledets, 2018), which compares the topology of two sets."""
