"""What bench/run.py and bench/report.py are made of."""
