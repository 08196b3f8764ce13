"""Commands that consist of several runs: sweeps, tuning and reproduction."""
