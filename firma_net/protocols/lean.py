"""fibfl-lean, which is firma-net's own and not the paper's: one pass a round, in 4-bit differences."""

from pydantic import Field

from firma_net.protocols.fibfl import FibflOptions, Retention
from firma_net.protocols.options import LearningRate
from firma_net.wire.codecs import CodecSettings


class LeanOptions(FibflOptions):
    codec: CodecSettings = Field(CodecSettings(kind="int4"), description="As for any protocol.")
    learning_rate: LearningRate = 0.001
    retention: Retention = 1 / 3
