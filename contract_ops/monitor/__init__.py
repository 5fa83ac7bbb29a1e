"""The main job: evaluate a contract, record the results, and alert its owner."""
