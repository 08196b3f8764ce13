"""Decodes videos in threads while the models process batches that span several videos."""

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from queue import Full, Queue
from typing import NamedTuple

import numpy as np
from PIL.Image import Image

from cbench.data import keyframes
from cbench.data.features import average_frames
from cbench.data.keyframes import KeyFrame
from cbench.errors import CbenchError
from cbench.models.processors import ModelInput, stack_inputs
from cbench.runtime.arrays import Float32Array
from cbench.video.decoding import Video
from cbench.video.extraction_config import ExtractionConfig
from cbench.video.media import is_still_image
from cbench.video.networks import FeatureExtractor

# Decoder threads block at these limits, so memory does not grow with the length of a video.
MAX_QUEUED_INPUTS = 64
MAX_QUEUED_FRAMES = 256
CORES_PER_DECODER = 4
MAX_DECODER_THREADS = 8


@dataclass(eq=False)
class ExtractionJob:
    """The extraction of one file.

    Attributes:
        path: The video or image file.
        feature_names: The features to extract.
        thumbnail: The JPEG data of the middle sample, once it is decoded.
        error_message: The read or decoding error, or None.
        vectors: The vectors that have been computed so far, by feature name.
        pending_count: The number of inputs in incomplete batches, plus 1 until decoding ends.
        input_count: The total number of model inputs.
    """

    path: Path
    feature_names: Sequence[str]
    thumbnail: bytes = b""
    error_message: str | None = None
    vectors: dict[str, list[Float32Array]] = field(default_factory=lambda: defaultdict(list))
    pending_count: int = 1
    input_count: int = 1


class _JobInput(NamedTuple):
    job: ExtractionJob
    feature_name: str
    model_input: ModelInput


class _EndOfJob(NamedTuple):
    job: ExtractionJob


type JobResult = tuple[ExtractionJob, dict[str, Float32Array]]


class Pipeline:
    """Extracts features from many files, loading the model of each feature once."""

    def __init__(self, configs: Mapping[str, ExtractionConfig], device: str) -> None:
        """Load the processors. The weights load with the first batch, in parallel with decoding.

        Args:
            configs: The features, by name.
            device: `cpu` or `cuda`.

        Raises:
            CbenchError: A model is unavailable, or has no usable processor.
        """
        self._configs = configs
        self._extractors = {
            name: FeatureExtractor(config, device) for name, config in configs.items()
        }

    def run_jobs(
        self, jobs: Sequence[ExtractionJob], report_progress: Callable[[float], None]
    ) -> Iterator[JobResult]:
        """Extract the features of several files.

        Args:
            jobs: The files, and the features to extract from each.
            report_progress: A callback that receives the fractional number of decoded files.

        Yields:
            Each job when it completes, with its features by name. A failed job has no features.

        Raises:
            CbenchError: A model fails.
        """
        batches: dict[str, list[_JobInput]] = {name: [] for name in self._configs}
        decoded_file_count = 0.0
        for message in self._decode_in_threads(jobs):
            job = message.job
            if isinstance(message, _EndOfJob):
                job.pending_count -= 1
                yield from self._iter_results([job])
                continue
            job.pending_count += 1
            name = message.feature_name
            batches[name].append(message)
            decoded_file_count += 1 / job.input_count
            report_progress(decoded_file_count)
            if len(batches[name]) == self._extractors[name].batch_size:
                yield from self._iter_results(self._flush_batch(name, batches[name]))
        for name, batch in batches.items():
            if batch:
                yield from self._iter_results(self._flush_batch(name, batch))

    def _flush_batch(self, feature_name: str, batch: list[_JobInput]) -> list[ExtractionJob]:
        """Embed and empty `batch`, and return the distinct jobs that it contained."""
        jobs = [job_input.job for job_input in batch]
        model_inputs = [job_input.model_input for job_input in batch]
        batch.clear()
        vectors = self._extractors[feature_name].embed_batch(model_inputs)
        for job, vector in zip(jobs, vectors, strict=True):
            job.vectors[feature_name].append(vector)
            job.pending_count -= 1
        return list(dict.fromkeys(jobs))

    def _iter_results(self, jobs: Iterable[ExtractionJob]) -> Iterator[JobResult]:
        """Yield the result of each complete job in `jobs`, and then release its memory."""
        for job in jobs:
            if job.pending_count:
                continue
            features = {}
            if not job.error_message:
                for name in job.feature_names:
                    vectors = np.stack(job.vectors[name])
                    is_video_model = bool(self._configs[name].clip_length)
                    features[name] = average_frames(vectors) if is_video_model else vectors
            yield job, features
            job.vectors = {}
            job.thumbnail = b""

    def _decode_in_threads(self, jobs: Sequence[ExtractionJob]) -> Iterator[_JobInput | _EndOfJob]:
        """Yield the inputs of `jobs` as they are decoded. Each job ends with an `_EndOfJob`."""
        max_input_frames = max(config.frames_per_input for config in self._configs.values())
        queue_size = max(1, min(MAX_QUEUED_INPUTS, MAX_QUEUED_FRAMES // max_input_frames))
        queue: Queue[_JobInput | _EndOfJob] = Queue(queue_size)
        stop_event = threading.Event()

        def put_message(message: _JobInput | _EndOfJob) -> None:
            while not stop_event.is_set():
                with suppress(Full):
                    return queue.put(message, timeout=0.1)
            raise InterruptedError

        def decode_job(job: ExtractionJob) -> None:
            try:
                for job_input in self._iter_inputs(job):
                    put_message(job_input)
            except CbenchError as error:
                job.error_message = str(error)
            except Exception as error:  # An error in one file must not abort the other jobs.
                job.error_message = f"{job.path} cannot be read ({error!r}). Replace or remove it."
            put_message(_EndOfJob(job))

        thread_count = max(1, min((os.cpu_count() or 1) // CORES_PER_DECODER, MAX_DECODER_THREADS))
        executor = ThreadPoolExecutor(thread_count)
        try:
            for job in jobs:
                executor.submit(decode_job, job)
            remaining_job_count = len(jobs)
            while remaining_job_count:
                message = queue.get()
                yield message
                if isinstance(message, _EndOfJob):
                    remaining_job_count -= 1
        finally:
            stop_event.set()
            executor.shutdown(cancel_futures=True)

    def _iter_inputs(self, job: ExtractionJob) -> Iterator[_JobInput]:
        """Decode the file of `job` once for all its features, and set its thumbnail."""
        video = None if is_still_image(job.path) else Video.open(job.path)
        duration_seconds = video.timeline.duration_seconds if video else 0
        samples = sorted(
            (time, name)
            for name in job.feature_names
            for time in self._configs[name].compute_sample_times(duration_seconds)
        )
        job.input_count = round(
            sum(1 / self._configs[name].frames_per_input for _, name in samples)
        )
        images: Iterable[tuple[range, Image]]
        if video:
            images = video.sample_images([time for time, _ in samples])
        else:
            images = [(range(len(samples)), KeyFrame(job.path).load_image())]
        pending_frames = defaultdict(list)
        for sample_indices, image in images:
            feature_names = [samples[index][1] for index in sample_indices]
            frame_by_name = {
                name: self._extractors[name].process_frame(image) for name in set(feature_names)
            }
            for name in feature_names:
                config = self._configs[name]
                pending_frames[name].append(frame_by_name[name])
                if len(pending_frames[name]) == config.frames_per_input:
                    frames = pending_frames.pop(name)
                    yield _JobInput(
                        job, name, stack_inputs(frames) if config.clip_length else frames[0]
                    )
            if len(samples) // 2 in sample_indices:
                job.thumbnail = keyframes.encode_thumbnail(image)
