"""What users choose of where `prepare` does its work."""

from dataclasses import dataclass

from dbert.errors import require_positive


@dataclass(frozen=True)
class EngineSettings:
    """Where the work is done. None of this changes the data set.

    Args:
        workers: Processes on this machine, or on each node. By default, one for each core.
        slurm_nodes: Spread the tasks over this many Slurm nodes: the job's own inside a job, or else whole nodes that
            srun asks for. Needs the `cluster` extra.
        scratch: The folder for the tasks' files. By default in $TMPDIR, or in a local --out if the tasks are spread
            over nodes, which must all see it.
    """

    workers: int | None = None
    slurm_nodes: int | None = None
    scratch: str | None = None

    def __post_init__(self) -> None:
        require_positive(workers=self.workers, slurm_nodes=self.slurm_nodes)

    @property
    def is_spread(self) -> bool:
        """Tasks run on other nodes, so the scratch folder must be shared."""
        return self.slurm_nodes is not None
