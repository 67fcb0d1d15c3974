from tests.jobs import train


def test_in_fp32_a_cpu_keeps_no_kernels_between_its_tensors(toy_data, tmp_path):
    env = {"ONEDNN_VERBOSE": "profile_create"}
    output = train(env=env, narrow=True, data=toy_data, out=tmp_path / "run", ds_config="fp32", steps=1)
    assert "cache_miss" in output
    assert "cache_hit" not in output
