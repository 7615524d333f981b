"""What E2B's clients build on their own calls: git, explicit configuration, and our examples."""

import os

import pytest

from harness import REPO_DIR

GREETING = "Hello, world\nA command failed with 3\nStill running: true\n"


def test_the_python_example(py_one):
    assert py_one.script(REPO_DIR / "examples/e2b_sandbox.py").lower() == GREETING.lower()


def test_the_javascript_example(js):
    assert js.script(REPO_DIR / "examples/e2b_sandbox.mjs") == GREETING


def test_the_interpreter_says_how_to_install_it(py_one):
    @py_one.run
    async def _(sdk):
        with sdk.raises(sdk.SandboxException, "spaceport template install code-interpreter-v1"):
            await sdk.interpreter.Sandbox.create()


@pytest.mark.slow
def test_git(py):
    @py.run
    async def _(sdk):
        box = await sdk.Sandbox.create(timeout=3000)
        git = box.git
        await git.configure_user("Tester", "tester@example.test")
        await git.set_config("pull.rebase", "true")
        assert await git.get_config("user.name") == "Tester"
        await git.init("origin", bare=True, initial_branch="main")
        await git.init("one", initial_branch="main")
        await git.remote_add("one", "origin", "/home/user/origin")
        assert await git.remote_get("one", "origin") == "/home/user/origin"

        await box.files.write("one/a", "first")
        await git.add("one")
        await git.reset("one", paths=["a"])
        assert (await git.status("one")).untracked_count == 1
        await git.add("one")
        await git.commit("one", "It's the first")
        await git.push("one", remote="origin", branch="main")
        await git.clone("/home/user/origin", "two")
        await box.files.write("two/a", "second")
        await git.restore("two", ["a"])
        assert await box.files.read("two/a") == "first"

        await git.create_branch("one", "side")
        assert (await git.branches("one")).current_branch == "side"
        await git.checkout_branch("one", "main")
        await git.delete_branch("one", "side")
        await git.pull("two")
        with sdk.raises(sdk.CommandExitException):
            await git.status("nowhere")
        await git.dangerously_authenticate("me", "secret", host="example.test")
        assert "me:secret@example.test" in await box.files.read(".git-credentials")
        await box.kill()


@pytest.mark.slow
def test_git_from_javascript(js):
    js.run(
        """
        const box = await Sandbox.create({ timeoutMs: 3e6 })
        const { git, files } = box
        await git.configureUser('Tester', 'tester@example.test')
        await git.setConfig('pull.rebase', 'true')
        assert.equal(await git.getConfig('user.name'), 'Tester')
        await git.init('origin', { bare: true, initialBranch: 'main' })
        await git.init('one', { initialBranch: 'main' })
        await git.remoteAdd('one', 'origin', '/home/user/origin')
        assert.equal(await git.remoteGet('one', 'origin'), '/home/user/origin')

        await files.write('one/a', 'first')
        await git.add('one')
        await git.reset('one', { paths: ['a'] })
        assert.equal((await git.status('one')).untrackedCount, 1)
        await git.add('one')
        await git.commit('one', "It's the first")
        await git.push('one', { remote: 'origin', branch: 'main' })
        await git.clone('/home/user/origin', { path: 'two' })
        await files.write('two/a', 'second')
        await git.restore('two', { paths: ['a'] })
        assert.equal(await files.read('two/a'), 'first')

        await git.createBranch('one', 'side')
        assert.equal((await git.branches('one')).currentBranch, 'side')
        await git.checkoutBranch('one', 'main')
        await git.deleteBranch('one', 'side')
        await git.pull('two')
        await raises(CommandExitError, /./, git.status('nowhere'))
        const login = { username: 'me', password: 'secret', host: 'example.test' }
        await git.dangerouslyAuthenticate(login)
        assert.match(await files.read('.git-credentials'), /me:secret@example.test/)
        await box.kill()
        """
    )


def test_the_configuration_comes_from_the_environment(py):
    @py.run
    async def _(sdk):
        url, domain = os.environ["E2B_SANDBOX_URL"], os.environ["E2B_DOMAIN"]
        if sdk.is_new:
            sdk.ConnectionConfig.set_integration("tests/1")
        config = sdk.ConnectionConfig(request_timeout=30)
        assert config.get_sandbox_url("a", domain) == url
        assert not sdk.is_new or config.get_sandbox_direct_url("a", domain) == url
        assert config.get_host("a", domain, 80) == f"80-a.{domain}"
        assert config.get_request_timeout() == 30
        assert config.get_api_params()["api_url"] == os.environ["E2B_API_URL"]
        volumes = sdk.VolumeConnectionConfig(request_timeout=30)
        assert volumes.get_request_timeout() == 30
        assert volumes.get_api_params()["api_url"] == os.environ["E2B_VOLUME_API_URL"]

        # The generated client, for routes that an SDK has no method for.
        httpx = __import__("httpx")
        client = sdk.ApiClient(config)
        options = {"base_url": config.api_url, "headers": {"X-API-Key": config.api_key}}
        client.set_httpx_client(httpx.Client(**options))
        client.set_async_httpx_client(httpx.AsyncClient(**options))
        changes = {"with_headers": {"A": "a"}, "with_cookies": {"b": "b"}, "with_timeout": 30}
        for method, argument in changes.items():
            # Each changes the client, and then fails to make the copy that it would return.
            with sdk.raises(TypeError):
                getattr(client, method)(argument)
        http = client.get_async_httpx_client() if sdk.is_async else client.get_httpx_client()
        assert (await http.get("/v2/sandboxes")).status_code == 200


def test_a_client_object_has_a_key_of_its_own(py_new, js):
    key = js.environment()["E2B_API_KEY"]
    py_new.env["E2B_API_KEY"] = js.env["E2B_API_KEY"] = "e2b_" + "0" * 64

    @py_new.run
    async def _(sdk):
        client = sdk.E2B(api_key=key)
        assert not await (client.AsyncSandbox if sdk.is_async else client.Sandbox).kill("0" * 32)
        with sdk.raises(sdk.AuthenticationException):
            await sdk.Sandbox.kill("0" * 32)

    js.run(
        """
        ConnectionConfig.setIntegration('tests/1')
        assert.equal(await new E2B({ apiKey: key }).Sandbox.kill('0'.repeat(32)), false)
        await raises(AuthenticationError, /./, Sandbox.kill('0'.repeat(32)))

        const { E2B_DOMAIN: sandboxDomain, E2B_SANDBOX_URL: url } = process.env
        const config = new ConnectionConfig()
        assert.equal(config.getSandboxUrl('a', { sandboxDomain, envdPort: 49983 }), url)
        assert.equal(config.getSandboxDirectUrl('a', { sandboxDomain, envdPort: 49983 }), url)
        assert.equal(config.getHost('a', 80, sandboxDomain), `80-a.${sandboxDomain}`)
        """,
        key=key,
    )
