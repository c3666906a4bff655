"""The part of the kubelet's /configz that says when it evicts. Nothing else of it is kept."""

import msgspec

from collector.kube.meta import View


class KubeletConfig(View):
    eviction_hard: dict[str, str] = {}
    eviction_soft: dict[str, str] = {}
    eviction_soft_grace_period: dict[str, str] = {}


class Configz(msgspec.Struct):
    kubeletconfig: KubeletConfig
