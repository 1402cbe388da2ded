"""fibfl-lean, which is firma-net's own and not the paper's: one pass a round, in 2-bit differences.

What FIBFL++ gains by many passes, it gains by having other neighbours each round, which costs no bytes.
"""

from firma_net.protocols.fibfl import FibflOptions, Order
from firma_net.protocols.options import Coding, Retention
from firma_net.wire.codecs import CodecSettings


class LeanOptions(FibflOptions):
    codec: Coding = CodecSettings(kind="int2")
    retention: Retention = 0.25
    order: Order = "rotating"
