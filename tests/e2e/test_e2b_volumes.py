"""Volumes and their content, through E2B's clients."""

import io
import uuid

import pytest

from e2b_assets_support import SURFACES, new_team
from e2b_control_support import refusal
from tenancy_support import audit_log, new_key, new_project, org_path


@pytest.fixture
def team(stack):
    with new_team(stack) as made:
        yield made


def test_python_manages_a_volume_and_its_content(py, team):
    @team.drive(py).run
    async def _(sdk):
        made = await sdk.Volume.create("data")
        assert (await sdk.Volume.get_info(made.volume_id)).name == "data"
        assert [(v.volume_id, v.name) for v in await sdk.Volume.list()] == [
            (made.volume_id, "data")
        ]
        with sdk.raises(sdk.VolumeException, "has a volume named data"):
            await sdk.Volume.create("data")
        volume = await sdk.Volume.connect(made.volume_id)
        assert await volume.list("/") == []

        text = await volume.write_file("a b/é.txt", "first")
        assert (text.name, text.path, text.type, text.size) == ("é.txt", "/a b/é.txt", "file", 5)
        assert (text.uid, text.gid, text.mode) == (1000, 1000, 0o644)
        assert text.mtime.year == text.ctime.year == text.atime.year > 2020
        await volume.write_file(text.path, "second", force=True)
        with sdk.raises(sdk.VolumeException, "409.*exists"):
            await volume.write_file(text.path, "third", force=False)
        assert await volume.read_file(text.path) == "second"

        data = bytes(range(256)) * 1024
        own = await volume.write_file("/own", io.BytesIO(data), uid=7, gid=8, mode=0o600)
        assert (own.uid, own.gid, own.mode) == (7, 8, 0o600)
        assert await volume.read_file("/own", format="bytes") == data
        stream = await volume.read_file("/own", format="stream")
        assert b"".join([piece async for piece in stream]) == data
        changed = await volume.update_metadata("/own", gid=0, mode=0o640)
        assert (changed.uid, changed.gid, changed.mode) == (7, 0, 0o640)

        with sdk.raises(sdk.NotFoundException):
            await volume.make_dir("/x/y")
        deep = await volume.make_dir("/x/y", mode=0o700, force=True)
        assert (deep.type, deep.mode) == ("directory", 0o700)
        with sdk.raises(sdk.VolumeException, "409"):
            await volume.make_dir("/x")
        assert sorted(e.name for e in await volume.list("/")) == ["a b", "own", "x"]
        assert "/x/y" in [e.path for e in await volume.list("/", depth=2)]
        assert (await volume.get_info("/x")).uid == 1000

        await volume.remove("/x")
        assert (await volume.exists("/x/y"), await volume.exists("/own")) == (False, True)
        for call in (volume.read_file, volume.remove, volume.list, volume.update_metadata):
            with sdk.raises(sdk.NotFoundException):
                await call("/x")

        config = sdk.VolumeConnectionConfig(token=volume.token)
        assert config.get_request_timeout(3) == 3
        assert config.get_api_params()["token"] == volume.token
        assert await sdk.Volume.destroy(made.volume_id) is True
        assert await sdk.Volume.destroy(made.volume_id) is False
        with sdk.raises(sdk.NotFoundException):
            await sdk.Volume.connect(made.volume_id)


def test_javascript_manages_a_volume_and_its_content(js, team):
    team.drive(js).run("""
        const { volumeId } = await Volume.create('data')
        assert.equal((await Volume.getInfo(volumeId)).name, 'data')
        assert.deepEqual(await Volume.list(), [{ volumeId, name: 'data' }])
        const volume = await Volume.connect(volumeId)

        await volume.makeDir('/a b/c', { force: true })
        const made = await volume.writeFile('/a b/c/f', new Blob(['héllo']), { mode: 0o600 })
        assert.deepEqual([made.path, made.size, made.mode], ['/a b/c/f', 6, 0o600])
        assert.equal(await volume.readFile(made.path), 'héllo')
        assert.equal((await volume.readFile(made.path, { format: 'bytes' })).length, 6)
        await volume.writeFile('/empty', '')
        assert.equal(await volume.readFile('/empty'), '')
        assert.equal((await volume.updateMetadata(made.path, { uid: 5 })).uid, 5)
        assert.ok((await volume.getInfo(made.path)).mtime instanceof Date)
        assert.deepEqual((await volume.list('/a b', { depth: 2 })).map((e) => e.name), ['c', 'f'])
        await volume.remove('/a b')
        assert.equal(await volume.exists(made.path), false)
        await raises(VolumePathNotFoundError, /not found/, volume.readFile(made.path))
        await raises(VolumeError, /directory/, volume.readFile('/'))

        assert.equal(await Volume.destroy(volumeId), true)
        assert.equal(await Volume.destroy(volumeId), false)
    """)


def test_content_is_served_by_the_sandbox_that_has_the_volume(py_one, team):
    @team.drive(py_one).run
    async def _(sdk):
        volume = await sdk.Volume.create("data")
        await volume.write_file("/before", "from outside")
        box = await sdk.Sandbox.create(volume_mounts={"/mnt/data": volume})
        assert (await box.get_info()).volume_mounts == [{"name": "data", "path": "/mnt/data"}]
        await volume.write_file("/during", ", and more")
        script = "cd /mnt/data && cat before during >both && ln -s /etc/passwd out"
        await box.commands.run(script)
        assert await volume.read_file("/both") == "from outside, and more"

        assert (await volume.get_info("/out")).target == "/etc/passwd"
        for path in ("/out", "/../../etc/passwd"):
            with sdk.raises(sdk.NotFoundException):
                await volume.read_file(path)
        with sdk.raises(sdk.SandboxException, "mounted for writing"):
            await sdk.Sandbox.create(volume_mounts={"/data": "data"})
        with sdk.raises(sdk.SandboxException, "no volume named other"):
            await sdk.Sandbox.create(volume_mounts={"/data": "other"})
        with sdk.raises(sdk.SandboxException, "`path` may not be /"):
            await sdk.Sandbox.create(volume_mounts={"/proc/x": "data"})
        with sdk.raises(sdk.VolumeException, "409.*mounted"):
            await sdk.Volume.destroy(volume.volume_id)

        await box.kill()
        assert await volume.read_file("/both") == "from outside, and more"


@pytest.mark.slow
def test_a_paused_sandbox_keeps_its_volume_until_it_is_resumed_or_killed(py_one, team):
    @team.drive(py_one).run
    async def _(sdk):
        volume = await sdk.Volume.create("data")
        box = await sdk.Sandbox.create(volume_mounts={"/data": "data"})
        await box.files.write("/data/f", "kept")
        await box.pause()
        with sdk.raises(sdk.VolumeException, f"409.*{box.sandbox_id}.*resume it, or kill it"):
            await volume.read_file("/f")
        await box.connect()
        assert await volume.read_file("/f") == "kept"
        await box.kill()
        assert await sdk.Volume.destroy(volume.volume_id) is True


def test_a_volume_is_the_same_in_both_dialects(team):
    made = team.api.request("POST", "/volumes", {"name": "theirs"}).expect(201)
    content = f"/volumecontent/{made['volumeID']}/file?path=f"
    team.api.request("PUT", content, body=b"bytes", token=made["token"]).expect(201)
    assert team.api.request("GET", f"/v1/volumes/{made['volumeID']}/files?path=/f").body == b"bytes"
    assert team.api.request("GET", f"/v1/volumes/{made['volumeID']}").json["size_gib"] == 10

    ours = team.api.request("POST", "/v1/volumes", {"size_mib": 16}).expect(202)["target_id"]
    assert team.api.request("GET", "/volumes").expect(200)[1] == {"volumeID": ours, "name": ours}
    assert len(audit_log(team.tenant.api, "action=volume.create")) == 2


def test_a_token_opens_one_volume_for_as_long_as_its_key_does(stack, team):
    one, two = (team.api.request("POST", "/volumes", {"name": n}).expect(201) for n in "ab")

    def content(volume, token, query="path=/"):
        path = f"/volumecontent/{volume['volumeID']}/dir?{query}"
        return team.api.request("POST", path, token=token)

    for token in (two["token"], team.api.token, None):
        assert "not for this volume" in refusal(content(one, token), 401)
    refusal(team.api.request("GET", "/volumes", token=one["token"]), 401)
    for query in ("", "path=a&mode=65536", "path=a&uid=-1", "path=a&force=maybe"):
        refusal(content(one, one["token"], query), 400)
    assert "`name` must" in refusal(team.api.request("POST", "/volumes", {"name": "a/b"}), 400)
    assert "API keys" in refusal(team.tenant.api.request("POST", "/volumes", {"name": "c"}), 403)

    project = new_project(team.tenant, "apart")
    confined = new_key(stack, team.tenant, allowed_surfaces=SURFACES, project_id=project)
    with new_team(stack) as other:
        for api in (other.api, confined):
            assert api.request("GET", "/volumes").expect(200) == []
            for id in (one["volumeID"], uuid.uuid4(), "nonsense"):
                refusal(api.request("GET", f"/volumes/{id}"), 404)
                refusal(api.request("DELETE", f"/volumes/{id}"), 404)

    key = f"{org_path(team.tenant)}/api-keys/{team.api.key_id}"
    assert team.tenant.api.request("DELETE", key).status < 300
    assert "revoked" in refusal(content(one, one["token"]), 401)
