"""Drift: a version's profile, against what the profiles of earlier versions lead one to expect."""
