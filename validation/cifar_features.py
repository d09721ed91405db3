"""Make a features file for Figure 4 from a CIFAR-100 folder.

    pip install torch transformers scikit-learn pillow tqdm
    python validation/cifar_features.py FOLDER features.npz
    python -m validation --only figure4 --features features.npz

FOLDER holds the binary release's train.bin and test.bin, or images as train/CLASS/*.png and
test/CLASS/*.png. The file has x_train and x_test (a row of features per image), y_train and y_test
(class ids) and superclass_of_class. Features from any other source will do in that form.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image
from tqdm import tqdm

SUPERCLASSES = """
beaver dolphin otter seal whale
aquarium_fish flatfish ray shark trout
orchid poppy rose sunflower tulip
bottle bowl can cup plate
apple mushroom orange pear sweet_pepper
clock keyboard lamp telephone television
bed chair couch table wardrobe
bee beetle butterfly caterpillar cockroach
bear leopard lion tiger wolf
bridge castle house road skyscraper
cloud forest mountain plain sea
camel cattle chimpanzee elephant kangaroo
fox porcupine possum raccoon skunk
crab lobster snail spider worm
baby boy girl man woman
crocodile dinosaur lizard snake turtle
hamster mouse rabbit shrew squirrel
maple_tree oak_tree palm_tree pine_tree willow_tree
bicycle bus motorcycle pickup_truck train
lawn_mower rocket streetcar tank tractor
"""
GROUP = {
    name: i for i, line in enumerate(SUPERCLASSES.strip().split("\n")) for name in line.split()
}
CLASSES = sorted(GROUP)  # a class's id is its place in the alphabet
RECORD = 2 + 3 * 32 * 32  # the superclass, the class, then the red, green and blue planes
BATCH = 64

Encoder = Callable[[np.ndarray], np.ndarray]


def read_split(folder: Path, split: str, per_class: int) -> tuple[np.ndarray, np.ndarray]:
    """Up to ``per_class`` images of each class, ``(n, 32, 32, 3)`` bytes, and their class ids."""
    if (binary := folder / f"{split}.bin").exists():
        if binary.stat().st_size % RECORD:
            raise ValueError(f"{binary} is not made of CIFAR-100's {RECORD}-byte records")
        records = np.fromfile(binary, np.uint8).reshape(-1, RECORD)
        images = records[:, 2:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        by_class = [images[records[:, 1] == label][:per_class] for label in range(len(CLASSES))]
    else:
        files = (sorted((folder / split / name).glob("*.png"))[:per_class] for name in CLASSES)
        by_class = [[np.array(Image.open(file).convert("RGB")) for file in each] for each in files]
    for name, found in zip(CLASSES, by_class, strict=True):
        if not len(found):
            raise ValueError(f"{folder} has no {split} image of {name}, in {split}.bin or {split}/")
    return np.concatenate(by_class), np.repeat(range(len(CLASSES)), list(map(len, by_class)))


def dinov2(name: str, side: int = 98) -> Encoder:
    """The class token of a DINOv2 model, given by its Hugging Face name or its folder."""
    import torch
    from transformers import AutoModel

    model = AutoModel.from_pretrained(name).eval()
    imagenet_mean, imagenet_sd = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]

    @torch.inference_mode()
    def encode(images: np.ndarray) -> np.ndarray:
        large = [Image.fromarray(x).resize((side, side), Image.Resampling.BICUBIC) for x in images]
        pixels = (np.array(large) / 255 - imagenet_mean) / imagenet_sd
        batch = torch.tensor(pixels, dtype=torch.float32).permute(0, 3, 1, 2)
        return model(pixel_values=batch).last_hidden_state[:, 0].numpy()

    return encode


def make_features(folder: Path, encode: Encoder, per_class: int) -> dict[str, np.ndarray]:
    """The arrays of a features file, with embeddings of unit length."""
    splits = {split: read_split(folder, split, per_class) for split in ("train", "test")}
    arrays = {"superclass_of_class": np.array([GROUP[name] for name in CLASSES])}
    for split, (images, labels) in splits.items():
        starts = tqdm(range(0, len(images), BATCH), desc=split, disable=None)
        x = np.concatenate([encode(images[start : start + BATCH]) for start in starts])
        arrays[f"x_{split}"] = x / np.linalg.norm(x, axis=1, keepdims=True)
        arrays[f"y_{split}"] = labels
    return arrays


def as_logits(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Replace the embeddings by the logits of a ridge classifier, fitted to training rows alone."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    penalised = LogisticRegression(C=100 / len(arrays["y_train"]), max_iter=1000)
    classifier = make_pipeline(StandardScaler(), penalised)
    classifier.fit(arrays["x_train"], arrays["y_train"])
    return arrays | {
        key: classifier.decision_function(arrays[key]) for key in ("x_train", "x_test")
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--encoder", default="facebook/dinov2-small", help="a DINOv2 model")
    parser.add_argument("--per-class", type=int, default=200, help="the most images of a class")
    parser.add_argument("--embedding", action="store_true", help="keep embeddings, not logits")
    options = parser.parse_args()
    if not options.output.parent.is_dir():
        parser.error(f"the folder {options.output.parent} does not exist")
    try:
        arrays = make_features(options.folder, dinov2(options.encoder), options.per_class)
    except ValueError as error:
        parser.error(str(error))
    np.savez_compressed(options.output, **(arrays if options.embedding else as_logits(arrays)))


if __name__ == "__main__":
    main()
