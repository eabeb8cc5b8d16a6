from streams.datasets.definition import Dataset, packaged

_COUNTS = {"art": 2_427, "clipart": 4_365, "product": 4_439, "real_world": 4_357}

DATASET = Dataset(
    "office_home",
    title="Office-Home",
    terms="The images come from Office-Home (Venkateswara et al. 2017), which carries a fair-use notice for "
    "non-commercial research and grants no licence.",
    classes=packaged("office_home.txt"),
    domains=list(_COUNTS),
    counts=_COUNTS,
    size=224,
    upright=False,
    fit="resize",  # as DomainBed does
    homepage="http://hemanthdv.org/OfficeHome-Dataset/",
    sample_bytes=60_000,
)
