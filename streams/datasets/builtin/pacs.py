from streams.datasets.definition import Dataset

_COUNTS = {"art_painting": 2_048, "cartoon": 2_344, "photo": 1_670, "sketch": 3_929}

DATASET = Dataset(
    "pacs",
    title="PACS",
    terms="The images come from PACS (Li et al. 2017). No licence is known to cover them.",
    classes=["dog", "elephant", "giraffe", "guitar", "horse", "house", "person"],
    domains=list(_COUNTS),
    counts=_COUNTS,
    size=224,
    upright=False,
    fit="resize",  # as DomainBed does
    homepage="http://www.eecs.qmul.ac.uk/~dl307/project_iccv2017",
    sample_bytes=55_000,
)
