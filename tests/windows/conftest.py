collect_ignore = ["checks"]  # They are a suite of their own, which test_wine.py runs.
