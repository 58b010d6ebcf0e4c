"""The limits on how much input assetd accepts."""

from typing import Annotated

from pydantic import ByteSize, Field

from assetd.model.fields import Model

MIB = 2**20
Size = Annotated[ByteSize, Field(gt=0)]


class Limits(Model):
    report_size: Size = ByteSize(MIB)
    change_size: Size = ByteSize(32 * MIB)
    metadata_depth: int = Field(32, ge=1, le=200)
    http_body_size: Size = ByteSize(32 * MIB)
    flow_size: Size = ByteSize(MIB)
    task_log_size: Size = ByteSize(10 * MIB)
    task_output_size: Size = ByteSize(10 * MIB)
    task_memory: Size | None = None
