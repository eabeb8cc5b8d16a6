from streams.datasets.definition import Archive, Authors, Dataset, packaged

_IMAGES = "http://csr.bu.edu/ftp/visda/2019/multi-source"
_LISTS = "https://raw.githubusercontent.com/DianCh/AdaContrast/c3c8b880131f2658d6fd0d5ed14d71f326174d57/datasets/domainnet-126"
_COUNTS = {"sketch": 24_147, "painting": 30_042, "clipart": 18_523, "real": 69_622}

DATASET = Dataset(
    "domainnet126",
    title="DomainNet-126",
    terms="The images come from DomainNet (Peng et al. 2019), in the 126 classes of Saito et al. (2019). "
    "DomainNet carries a fair-use notice for non-commercial research, and grants no licence.",
    classes=packaged("domainnet126.txt"),
    class_sets={"animals_13": [2, 9, 10, 11, 17, 21, 28, 37, 38, 39, 41, 42, 45]},
    domains=list(_COUNTS),
    default_domains=["sketch", "painting", "clipart"],
    counts=_COUNTS,
    size=224,
    upright=False,
    fit="squash",
    archives=[
        Archive(f"{_IMAGES}/sketch.zip", "658d8009644040ff7ce30bb2e820850f", 2633992926, ["sketch"]),
        Archive(f"{_IMAGES}/groundtruth/painting.zip", "1ae32cdb4f98fe7ab5eb0a351768abfd", 3679366174, ["painting"]),
        Archive(f"{_IMAGES}/groundtruth/clipart.zip", "cd0d8f2d77a4e181449b78ed62bccf1e", 1270909081, ["clipart"]),
        Archive(f"{_IMAGES}/real.zip", "dcc47055e8935767784b7162e7c7cca6", 6062039589, ["real"]),
    ],
    lists=[  # AdaContrast's
        Archive(f"{_LISTS}/sketch_list.txt", "9b19a9de144b44a961c1e3cca59b26b0", 963323, ["sketch"]),
        Archive(f"{_LISTS}/painting_list.txt", "0b15c9105ca6d244d3a6acbfd2f567d6", 1312543, ["painting"]),
        Archive(f"{_LISTS}/clipart_list.txt", "5e6a74972af17b0aefeff289871271f0", 782730, ["clipart"]),
        Archive(f"{_LISTS}/real_list.txt", "d985145a809d0827909f60f4f1cb7390", 2503856, ["real"]),
    ],
    default_model="resnet50_domainnet",
    family="domainnet",
    authors=Authors(10 * 128, {0.1: "animals_13"}, weighted=True),
    sample_bytes=60_000,
    since=1,
)
