"""The small network that stands in for each of the papers'."""

QUICK_STAND_INS = {
    "pyramidnet272": "pyramidnet11",
    "gdas": "gdas4",
    "wrn28": "wrn10",
    "wrn40": "wrn16",
    "densenet121": "gdas4",
    "resnext101_32x4d": "pyramidnet11",
    "resnext101_64x4d": "wrn16",
    "resnet50": "wrn10",
    "resnet110": "resnet8",
    "resnet101": "resnet8",
    **{
        f"simulator_{norm}_{goal}": f"small_simulator_{norm}"
        for norm in ("l2", "linf")
        for goal in ("untargeted", "targeted")
    },
    "simulator_linf_untargeted_no_resnet": "small_simulator_linf_no_resnet",
    **{name: f"small_{name}" for name in ("random_simulator", "vanilla_simulator")},
    **{name: f"small_{name}" for name in ("autoencoder", "autoencoder_no_resnet")},
    **{name: f"small_{name}" for name in ("comdefend", "pcl", "feature_distillation", "adv_train")},
    **{f"dast_{network}": f"quick_{network}" for network in ("medium", "large", "azure")},
    "dast_vgg16": "vgg5",
    "dast_resnet50": "resnet8",
}
