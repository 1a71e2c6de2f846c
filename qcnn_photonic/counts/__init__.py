"""What a chip's counts mean. They pass through these modules in order.

1. `readings` holds the raw counts of each pair of detectors.
2. `diagnosis` finds what they say about the chip.
3. `tally` corrects them, and gives each setting's result.
4. `measurement` holds the probabilities with their covariance.

`backends.error_bars` takes one pass through these steps, and `model.estimate` carries the errors on to the logits.
"""
