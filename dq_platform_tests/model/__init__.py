"""Tests the product against an independent model of it, with random steps and crashes."""
