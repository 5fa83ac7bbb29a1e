"""Detect drift by comparing a table's profile with its history.

`detector.detect_drift` is the entry point. For each field it selects a `baseline` of normal windows, forecasts the
field's statistics from them (`forecast`), and tries the detectors in `causes`. Nothing here touches a file, a clock or
the network.
"""
