from streams.datasets.definition import Dataset, packaged

_COUNTS = {"train": 152_397, "validation": 55_388}  # rendered, and cropped from COCO

DATASET = Dataset(
    "visda",
    title="VisDA-2017",
    terms="The images come from VisDA-2017 (Peng et al. 2017), which allows non-commercial research and teaching "
    "only, and forbids passing the images on.",
    classes=packaged("visda.txt"),
    domains=list(_COUNTS),
    default_domains=["validation"],
    counts=_COUNTS,
    size=224,
    upright=False,
    fit="squash",
    homepage="https://github.com/VisionLearningGroup/taskcv-2017-public",
    sample_bytes=70_000,
)
