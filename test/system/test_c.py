"""The C API, as a C compiler and a foreign language see it."""


def test_hello(bare_host):
    assert bare_host.start("framecast-hello-c").succeed().out == "frame 0: 2073600 pixels of 42\n"


def test_each_call(bare_host):
    assert bare_host.start("framecast-c-test").succeed().out == "all checks passed\n"
