"""Times the bundled classifiers on this CPU, for their model card."""

from querybench.benchmark.engine.tuning import tune_process

tune_process()

from timeit import repeat  # noqa: E402

import torch  # noqa: E402

from querybench.models.registry import all_models  # noqa: E402

images = torch.rand(64, 3, 32, 32)
for name, model in all_models().items():
    if name.endswith("_cifar10.bundled") and model.is_classifier:
        seconds = min(
            repeat(
                "classify(images)", number=10, repeat=4, globals={"classify": model.load().classifier, "images": images}
            )
        )
        print(f"{name}: {10 * len(images) / seconds:,.0f} images a second")
