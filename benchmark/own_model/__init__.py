"""Attacks a model that the user names, on the user's images. Start with `assessing`, which joins these parts.

The commands: `sweeping` and `comparing`, with their `summary`, `gate` and `leftovers`.
What was asked: `options`, `request`, `choices`, and its `cost`.
The model: `opening`, `services` and `opened`; then `target`, with its `sizing`, `feeding`, `examination`,
`fingerprint` and `compiling`.
The images: `subject`, with its `sample`, `wanted` classes, `rivals` and `remarks`.
The attacks' own networks: `networks`, from the `stock`, a user's `surrogate` or `learning`.
The runs: `plans`, `campaign` and `watch`, and then `terms` and `saving`.
"""
