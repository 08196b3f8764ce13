"""The generator of the synthetic `demo-concepts` dataset.

Each shot has a scene, which determines its backgrounds and the probability of each foreground
object. Backgrounds are textures and objects are shapes. Every key-frame is rendered independently,
with noise. In a key-frame, a labelled object may be occluded, and an unlabelled one may appear.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cbench import Feature, KeyFrame, Task
from cbench_concepts import DemoParams
from cbench_concepts.concept_task import build_concept_task

IMAGE_HEIGHT = 72
IMAGE_WIDTH = 88
SHAPE_SIZE = 21
MAX_FRAME_COUNT = 3
OCCLUSION_PROBABILITY = 0.1
DISTRACTOR_PROBABILITY = 0.2
TEXTURE_OFFSETS = ((0, 1), (1, 0), (0, 3), (3, 0), (0, 8), (8, 0), (4, 4))

# Pixels are computed with integer arithmetic only, so that every machine renders the same images.
# (_x, _y) are image coordinates, and (_u, _v) are relative to the centre of a shape.
_y, _x = np.indices((IMAGE_HEIGHT, IMAGE_WIDTH))
_v, _u = np.indices((SHAPE_SIZE, SHAPE_SIZE)) - SHAPE_SIZE // 2
TEXTURE_MASKS = {
    "sky": _y < 0,
    "wall": _x % 8 < 2,
    "field": (_x % 6 < 2) & (_y % 6 < 2),
    "water": _y % 6 < 2,
    "road": (abs(_x % 16 - 8) + _y) % 8 < 2,
    "floor": (_x // 8 + _y // 8) % 2 == 0,
}
SHAPE_MASKS = {
    "person": (abs(_u) <= 2) | (abs(_v + 3) <= 2),
    "car": abs(_v) <= 6,
    "ball": abs(_u**2 + _v**2 - 70) <= 35,
    "boat": 2 * abs(_u) <= _v + 10,
    "bird": abs(abs(_u) - abs(_v)) <= 2,
    "crate": (np.maximum(abs(_u), abs(_v)) >= 8),
}
CONCEPTS = (*TEXTURE_MASKS, *SHAPE_MASKS)
ROLES = dict.fromkeys(TEXTURE_MASKS, "background") | dict.fromkeys(SHAPE_MASKS, "foreground")


class Scene(NamedTuple):
    """A type of shot.

    Attributes:
        probability: The probability that a shot has this scene.
        upper_texture: The background of the upper part of the image.
        lower_texture: The background of the lower part.
        shape_probabilities: The probability of each object, in the order of `SHAPE_MASKS`.
    """

    probability: float
    upper_texture: str
    lower_texture: str
    shape_probabilities: tuple[float, ...]


SCENES = (
    Scene(0.40, "sky", "road", (0.5, 0.6, 0.02, 0.0, 0.05, 0.02)),
    Scene(0.30, "wall", "floor", (0.7, 0.02, 0.15, 0.0, 0.0, 0.2)),
    Scene(0.18, "sky", "field", (0.3, 0.05, 0.5, 0.0, 0.25, 0.0)),
    Scene(0.12, "sky", "water", (0.1, 0.0, 0.0, 0.7, 0.3, 0.05)),
)


def generate_task(data_directory: None, params: DemoParams) -> Task:
    """Generate the synthetic dataset.

    Args:
        data_directory: Always None, because this dataset reads no files.
        params: The split sizes and the random seed.

    Returns:
        A task with concept labels, key-frames and a texture feature.
    """
    labels_by_split: dict[str, dict[str, list[bool]]] = {"train": {}, "test": {}}
    images_by_shot = {}
    scene_probabilities = [scene.probability for scene in SCENES]
    split_sizes = {"train": params.train, "test": params.test}
    for split_index, (split, shot_count) in enumerate(split_sizes.items()):
        rng = np.random.default_rng([params.world, split_index])
        scene_indices = rng.choice(len(SCENES), shot_count, p=scene_probabilities)
        for shot_index, scene_index in enumerate(scene_indices):
            scene = SCENES[scene_index]
            shapes = [
                shape
                for shape, probability in zip(SHAPE_MASKS, scene.shape_probabilities, strict=True)
                if rng.random() < probability
            ]
            frame_count = rng.integers(MAX_FRAME_COUNT) + 1
            shot_id = f"{split}-{shot_index}"
            shot_concepts = (scene.upper_texture, scene.lower_texture, *shapes)
            labels_by_split[split][shot_id] = [concept in shot_concepts for concept in CONCEPTS]
            images_by_shot[shot_id] = [
                _render_image(scene, shapes, rng) for _ in range(frame_count)
            ]

    def read_texture(shot_id: str) -> NDArray[np.int64]:
        return np.stack([_compute_texture_vector(image) for image in images_by_shot[shot_id]])

    keyframes = {
        shot_id: list(map(_encode_keyframe, images)) for shot_id, images in images_by_shot.items()
    }
    features = {"texture": Feature(read_texture)}
    task = build_concept_task(
        "demo-concepts", CONCEPTS, labels_by_split, ROLES, features, keyframes
    )
    return replace(task, synthetic=True)


def _render_image(scene: Scene, shapes: list[str], rng: np.random.Generator) -> NDArray[np.uint8]:
    """Return a noisy greyscale image (height, width) of `shapes` on the background of `scene`."""
    horizon_row = rng.integers(24, 48)
    background_mask = np.where(
        _y < horizon_row, TEXTURE_MASKS[scene.upper_texture], TEXTURE_MASKS[scene.lower_texture]
    )
    brightness = rng.integers(50, 90)
    contrast = rng.integers(5, 40)
    image = brightness + contrast * np.roll(background_mask, rng.integers(16), axis=1)
    visible_shapes = [shape for shape in shapes if rng.random() > OCCLUSION_PROBABILITY]
    if rng.random() < DISTRACTOR_PROBABILITY:
        visible_shapes.append(list(SHAPE_MASKS)[rng.integers(len(SHAPE_MASKS))])
    # Each shape occupies a different cell of a 2 × 3 grid.
    for shape, cell in zip(visible_shapes, rng.permutation(6), strict=False):
        top = 3 + 36 * (cell // 3) + rng.integers(10)
        left = 2 + 29 * (cell % 3) + rng.integers(6)
        region = image[top : top + SHAPE_SIZE, left : left + SHAPE_SIZE]
        region[SHAPE_MASKS[shape]] = rng.integers(180, 225)
    return np.asarray(image + rng.integers(-30, 31, image.shape), np.uint8)


def _encode_keyframe(image: NDArray[np.uint8]) -> KeyFrame:
    """Return `image` as an in-memory key-frame in the binary PGM format."""
    return KeyFrame(f"P5 {IMAGE_WIDTH} {IMAGE_HEIGHT} 255\n".encode() + image.tobytes())


def _compute_texture_vector(image: NDArray[np.uint8]) -> NDArray[np.int64]:
    """Return the pixel differences at `TEXTURE_OFFSETS` and a histogram, per half of `image`."""
    halves = image.astype(np.int16).reshape(2, -1, IMAGE_WIDTH)
    differences = [
        abs(halves - np.roll(halves, offset, (1, 2))).sum(axis=(1, 2)) for offset in TEXTURE_OFFSETS
    ]
    histograms = [np.bincount(half.ravel() // 32, minlength=8) for half in halves]
    return np.hstack([*differences, *histograms])
