import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader
from torchvision import transforms as T

from streams import PeerDataset, StreamsError

DOMAIN = "gaussian_noise"
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def joined(batches):
    return [torch.cat([torch.as_tensor(part) for part in column]) for column in zip(*batches, strict=True)]


@pytest.mark.parametrize("holdout", [False, True])
@pytest.mark.parametrize("loading", [{}, {"num_workers": 2, "persistent_workers": True}])
def test_every_pass_gives_torchvisions_tensors_in_order(built, holdout, loading):
    transform = T.Compose([T.ToTensor(), T.Normalize(**IMAGENET)])
    expected = joined(DataLoader((built.holdout if holdout else built.stream)(DOMAIN, transform), 64))
    loader = DataLoader(PeerDataset(built, DOMAIN, holdout=holdout, **IMAGENET), 7, **loading)
    next(iter(loader))
    for _ in range(2):
        torch.testing.assert_close(joined(loader), expected, rtol=0, atol=0)


def test_a_shuffle_is_refused_at_the_first_batch_even_after_an_ordered_pass(built):
    dataset = PeerDataset(built, DOMAIN)
    list(DataLoader(dataset, 64))
    with pytest.raises(StreamsError, match="shuffle=False"):
        next(iter(DataLoader(dataset, 64, shuffle=True)))


def test_a_shuffle_is_refused_one_sample_at_a_time(built):
    for dataset, size in [(PeerDataset(built, DOMAIN), 1), (ConcatDataset([PeerDataset(built, DOMAIN)]), 64)]:
        with pytest.raises(StreamsError, match="shuffle=False"):
            list(DataLoader(dataset, size, shuffle=True))


def test_peers_cannot_reorder_it_or_swap_its_transform(built):
    dataset = PeerDataset(built, DOMAIN)
    dataset.switch_mode(True, False)
    assert not hasattr(dataset, "samples")
    assert not hasattr(dataset, "indices")
    with pytest.raises(StreamsError, match="--scenario"):
        dataset.set_specific_subset([3, 1])
    with pytest.raises(StreamsError, match="--scenario"):
        dataset.update_indices(new_indices=[3, 1])
    with pytest.raises(StreamsError, match="rotated"):
        dataset.switch_mode(True, True)
    with pytest.raises(AttributeError):
        dataset.transform = T.Resize(8)


def test_a_transform_may_add_views_but_not_resize(built):
    dataset = PeerDataset(built, DOMAIN, transform=lambda image: [T.ToTensor()(image), T.ToTensor()(image).flip(2)])
    (plain, mirrored), _ = next(iter(DataLoader(dataset, 4)))
    assert torch.equal(plain.flip(3), mirrored)
    with pytest.raises(StreamsError, match="resized"):
        PeerDataset(built, DOMAIN, transform=T.Compose([T.Resize(18), T.CenterCrop(16), T.ToTensor()]))


@pytest.mark.parametrize(("memory", "sizes"), [(1, [64, 64, 64, 8]), (500_000, [128, 72])])
def test_chunks_are_whole_batches_within_the_memory(built, memory, sizes):
    dataset = PeerDataset(built, DOMAIN, **IMAGENET)
    chunks = list(dataset.chunks(64, memory))
    assert [len(labels) for _, labels in chunks] == sizes
    torch.testing.assert_close(joined(chunks), joined(DataLoader(dataset, 64)), rtol=0, atol=0)


@pytest.mark.parametrize("options", [{"std": 0}, {"mean": (0.5, 0.5)}, {"std": np.nan}])
def test_an_impossible_normalisation_is_refused(built, options):
    with pytest.raises(StreamsError, match="mean and std"):
        PeerDataset(built, DOMAIN, **options)
