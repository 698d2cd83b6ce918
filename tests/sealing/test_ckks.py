"""OpenFHE's threshold CKKS gives the bits that the built-in schemes give."""

import subprocess
import sys

import numpy as np
import pytest
from support import cohort

import veilfit
from veilfit.demos import DATA, dlbcl
from veilfit.sealing import fixed, scheme_named
from veilfit.sealing.scheme import WrongSize


@pytest.mark.ckks
@pytest.mark.parametrize("solver", dlbcl.SOLVERS)
def test_the_lymphoma_job_gives_the_same_bits(solver):
    study = veilfit.rehearse(DATA / "dlbcl.csv.gz", "subgroup")
    keys = dlbcl.JOB | dlbcl.SOLVERS[solver]
    assert study.cox(scheme="ckks", **keys).to_dict() == study.cox(scheme="masks", **keys).to_dict()


FLOODING = """
import sys, numpy as np, openfhe
from veilfit.common import codec
from veilfit.sealing import ckks
secret, challenge = codec.decode(sys.stdin.buffer.read(), list[bytes])
shares = [ckks.Ckks(b"").answer(secret, challenge, 2048) for _ in range(2)]
parts = [[next(ckks._blocks(data, 2048)) for data in (challenge, share)] for share in shares]
opened = [ckks.context().MultipartyDecryptFusion(p).GetCKKSPackedValue() for p in parts]
print(np.log2(np.subtract(*opened).real.std() / np.sqrt(ckks.DEGREE)) + 118)
"""


@pytest.mark.ckks
def test_a_restarted_site_floods_its_share_as_hard_as_openfhe_allows(monkeypatch):
    from veilfit.common import codec
    from veilfit.sealing import ckks

    scheme = scheme_named("ckks", b"")
    secret, key = scheme.keygen(scheme.propose())
    zero = scheme.seal(key, fixed.encode(np.zeros(2048)))
    stored = codec.encode([secret, scheme.add([zero], 2048)[1]])
    bits = subprocess.check_output([sys.executable, "-c", FLOODING], input=stored)
    assert float(bits) == pytest.approx(55.8, abs=0.2)
    monkeypatch.setattr(ckks, "NOISE_ESTIMATE", ckks.NOISE_ESTIMATE + 1)
    with pytest.raises(RuntimeError, match="Precision"):
        ckks.context.__wrapped__()


@pytest.mark.ckks
def test_bytes_that_openfhe_cannot_read_are_malformed():
    scheme = scheme_named("ckks", b"")
    proposal = scheme.propose()
    for data in (b"", proposal[:1000]):
        with pytest.raises(WrongSize):
            scheme.keygen(data)


@pytest.mark.parametrize(
    ("package", "way_out"), [(None, r"pip install"), ("from .openfhe import *", "one Python")]
)
def test_an_absent_or_unfitting_wheel_is_explained(package, way_out, tmp_path, monkeypatch):
    for name in ("veilfit.sealing.ckks", "openfhe", "openfhe.openfhe"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    if package:
        (tmp_path / "openfhe").mkdir()
        (tmp_path / "openfhe" / "__init__.py").write_text(package)
        monkeypatch.syspath_prepend(tmp_path)
    else:
        monkeypatch.setitem(sys.modules, "openfhe", None)
    with pytest.raises(veilfit.VeilfitError, match=way_out):
        veilfit.rehearse(cohort()).cox("Surv(time, event) ~ x", scheme="ckks")
