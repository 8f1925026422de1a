import pytest

from mmreclip.apis import diagnostics
from mmreclip.errors import InstallError, translate_import_errors
from tests.cli.conftest import run_cli

FORK = {
    'torch': '2.14.1',
    'onedl-mmdetection': '3.5.1',
    'onedl-mmengine': '0.10.12',
    'transformers': '5.27.1',
}


@pytest.mark.parametrize(
    ('versions', 'error', 'fix'),
    [
        (
            FORK,
            'ImportError: mmcv/_ext.so: undefined symbol: _ZN2at4',
            'compiled for another torch',
        ),
        (FORK, "No module named 'transformers'", '".[all]"'),
        (FORK, 'ImportError: libGL.so.1: cannot open shared object file', 'opencv-python-headless'),
        ({**FORK, 'mmengine': '0.10.7'}, None, 'pip uninstall -y mmengine, then'),
        ({**FORK, 'mmpretrain': '1.2.0'}, None, 'pip uninstall mmpretrain'),
    ],
)
def test_each_known_install_failure_gets_its_fix(versions, error, fix):
    findings = diagnostics.diagnose_installation(versions, dict(detection=error or ['works']))
    (failure,) = (finding for finding in findings if finding.level == diagnostics.FAIL)
    assert fix in failure.fix


def test_a_task_that_was_never_installed_is_only_a_note():
    findings = diagnostics.diagnose_installation(
        {'torch': '2.14.1'}, dict(detection="No module named 'mmcv'")
    )
    assert findings[-1] == (diagnostics.NOTE, 'detection is not installed', 'pip install ".[all]"')


def test_a_crashed_probe_returns_its_exit_status():
    assert diagnostics.run_probe('import os; os._exit(9)') == 'crashed with status 9'


def test_a_missing_library_gives_the_command_to_run():
    with (
        pytest.raises(InstallError, match=r"'absent_library'\. Run: pip install it"),
        translate_import_errors('pip install it'),
    ):
        import absent_library  # noqa: F401


def test_doctor_passes_on_this_installation(capsys):
    run_cli('doctor')
    output = capsys.readouterr().out
    assert all(
        line in output for line in ('detection works', 'classification works', 'GLIP weights')
    )
