"""From a chip's raw counts to probabilities with error bars. The counts pass through these modules in order.

1. `readings` holds how often each pair of detectors clicked together, in each setting.
2. `diagnosis` compares them with the closed form, and so fits the chip's `efficiencies`, `mesh_error` and `source`.
3. `tally` divides the counts by those efficiencies, and sums them into each setting's outcomes.
4. `measurement` holds each image's probabilities, which are a weighted sum over settings, with their covariance.

`slips` first checks that a lab's counts are those of its settings.

`backends.error_bars` runs these steps for every chip back end. `model.estimate` carries the errors on to the logits.
"""
