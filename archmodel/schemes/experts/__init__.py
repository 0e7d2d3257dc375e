"""The schemes' forms for a dispatch before a grouped GEMM, and for a combine after one."""

from archmodel.errors import NotApplicableError
from archmodel.schemes.experts.library import serial
from archmodel.schemes.experts.pieces import chunked, copy_engine
from archmodel.schemes.experts.tiles import cu_split, fused, t3
from archmodel.schemes.job import Job, Waits

__all__ = ["chunked", "copy_engine", "cu_split", "fused", "refuse", "serial", "t3"]


def refuse(job: Job) -> Waits:
    raise NotApplicableError("it needs a collective of equal shards, not a dispatch or a combine")
