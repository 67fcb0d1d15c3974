"""Keeps TensorBoard events in memory, and uploads the whole file from time to time.

`SummaryWriter` spends five S3 requests on each scalar, and one storage error stops it for good.
"""

import io
import logging
import threading
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator, ScalarEvent
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from dbert.checkpoint.attempt import Attempt
from dbert.errors import one_line
from dbert.storage import Location

logger = logging.getLogger(__name__)

UPLOAD_EVERY_SECONDS = 30.0
HOURS_LEFT = "perf/hours_left"
SAMPLES_A_SECOND, TOKENS_A_SECOND = "perf/samples_per_second", "perf/reply_tokens_per_second"


class EventLog:
    def __init__(self, attempt: Attempt, first_step: int) -> None:
        self._run, self._file = attempt.run, _event_file(attempt.run, attempt.number)
        self._content = io.BytesIO()
        self._uploading, self._closed = threading.Lock(), threading.Event()
        self._append(file_version="brain.Event:2")
        # Makes TensorBoard drop what an earlier attempt logged after its last checkpoint.
        self._append(step=first_step, session_log=SessionLog(status=SessionLog.START))
        threading.Thread(target=self._keep_uploading, name="events", daemon=True).start()

    def add(self, step: int, scalars: Mapping[str, float]) -> None:
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        self._append(step=step, summary=Summary(value=values))

    def add_text(self, step: int, tag: str, lines: Iterable[str]) -> None:
        """Logs lines as an indented block, which is the only text that TensorBoard's Markdown leaves as it is."""
        block = "".join(f"    {' '.join(line.split())}\n" for line in lines)
        self._append(step=step, summary=text_pb(tag, block))

    def add_hparams(self, hparams: Mapping[str, Any]) -> None:
        """Logs hparams under the run's name. Without it, TensorBoard would show runs of equal settings as one."""
        self._append(summary=hparams_pb(hparams, trial_id=str(self._run.absolute())))

    def upload(self) -> None:
        with self._uploading:
            try:
                self._file.grow(self._content.getvalue())
            except Exception as error:  # this must not end the run, and the next upload makes up for it
                logger.warning("cannot write %s: %s", self._file, one_line(error))

    def close(self) -> None:
        self._closed.set()
        self.upload()

    def _append(self, **fields: Any) -> None:
        RecordWriter(self._content).write(Event(wall_time=time.time(), **fields).SerializeToString())

    def _keep_uploading(self) -> None:
        while not self._closed.wait(UPLOAD_EVERY_SECONDS):
            self.upload()


def read_curves(run: Location, attempt: int) -> dict[str, list[ScalarEvent]]:
    """Returns the scalars that an attempt has uploaded, by tag. A long curve is thinned, and keeps its last point."""
    if (content := _event_file(run, attempt).read_if_present()) is None:
        return {}
    with TemporaryDirectory() as folder:
        Path(folder, "events.out.tfevents").write_bytes(content)
        events = EventAccumulator(folder).Reload()
    return {tag: events.Scalars(tag) for tag in events.Tags()["scalars"]}


def _event_file(run: Location, attempt: int) -> Location:
    """Returns an attempt's event file. The number is padded: a live TensorBoard skips a name that sorts earlier."""
    return run / "tensorboard" / f"events.out.tfevents.attempt-{attempt:06d}"
