"""fibfl-lean, which is firma-net's own and not the paper's: one pass a round, in 4-bit differences."""

from firma_net.protocols.fibfl import FibflOptions
from firma_net.protocols.options import Coding, LearningRate, Retention
from firma_net.wire.codecs import CodecSettings


class LeanOptions(FibflOptions):
    codec: Coding = CodecSettings(kind="int4")
    learning_rate: LearningRate = 0.001
    retention: Retention = 1 / 3
