"""Opening a copy of the model in which every axis can be fixed."""

import os

from autoep._support.files import opened
from autoep.facts.shapes import InputShapes
from autoep.graph.renaming import renamed_file
from autoep.runtime.opening import Job


def with_renamed_copy(job: Job, shapes: InputShapes) -> Job:
    """The job on a copy in memory. `shapes` are those that the model declares."""
    if isinstance(job.model, bytes):
        return job._replace(model=renamed_file(job.model, shapes))
    with opened(job.model, "model file") as file:
        return job._replace(model=renamed_file(file.readall(), shapes), weights_folder=os.path.dirname(job.model))
