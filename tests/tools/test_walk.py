import os
import random
import shutil
import subprocess

import pytest

from pointsman.tools.walk import walk_files

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs links and pipes")


def write(root, files):
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(text.encode())


def test_a_nested_ignore_file_overrules_the_one_above(tmp_path):
    write(tmp_path, {".gitignore": "*.log\n/out/\n", "app/.gitignore": "!keep.log\n/local.py\n"})
    write(tmp_path, dict.fromkeys(["keep.log", "local.py", "out/a", "app/keep.log", "app/local.py", "app/out/a"], ""))
    assert list(walk_files(tmp_path)) == [".gitignore", "local.py", "app/.gitignore", "app/keep.log", "app/out/a"]


def test_git_s_own_folder_is_skipped_and_its_exclusions_hold(tmp_path):
    write(tmp_path, {".git/info/exclude": "mine.txt\n", "mine.txt": "", "sub/.git": "gitdir: x", "sub/a.py": ""})
    assert list(walk_files(tmp_path)) == ["sub/a.py"]


def test_an_ignore_file_from_windows_with_broken_patterns_still_applies(tmp_path):
    write(tmp_path, {".gitignore": "\ufeffa.txt\r\n[z-a]\r\n\\\r\nb.txt  \r\n", "a.txt": "", "b.txt": "", "c.txt": ""})
    assert list(walk_files(tmp_path)) == [".gitignore", "c.txt"]


def test_a_pattern_of_many_stars_does_not_stall_the_walk(tmp_path):
    write(tmp_path, {".gitignore": "*a" * 20 + "*b\n", "a" * 80: "", "a" * 80 + "b": ""})
    assert list(walk_files(tmp_path)) == [".gitignore", "a" * 80]


@posix_only
def test_only_links_to_files_inside_the_root_count(tmp_path):
    write(tmp_path, {"outside/secret": "", "root/a.py": "", "root/.git/config": ""})
    root = tmp_path / "root"
    links = {"in": "a.py", "out": "../outside/secret", "folder": "../outside", "loop": "loop", "up": ".", "gone": "x"}
    for name, target in (links | {"config": ".git/config"}).items():
        (root / name).symlink_to(target)
    os.mkfifo(root / "pipe")
    os.mkfifo(root / ".gitignore")
    assert list(walk_files(root)) == ["a.py", "in"]


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_the_list_is_git_s_for_random_ignore_files(tmp_path):
    folders = ["", "a/", "b/", "a/a/", "a/b/", "b/a/", "a/b/a/"]
    write(tmp_path, {folder + name: "" for folder in folders for name in ("x.py", "y.log", "#z", "!w")})
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    parts = [
        "a",
        "b",
        "a",
        "b",
        "*",
        "**",
        "*.py",
        "x.py",
        "y.*",
        "?",
        "[ab]",
        "*.*?g",
        "*[.o]*y",
        "\\#z",
        "#z",
        "\\!w",
    ]
    chance = random.Random(5)

    def rule():
        body = "/".join(chance.choices(parts, k=chance.choice([1, 1, 2, 3])))
        return chance.choice(["", "", "/", "!", "!", "!/"]) + body + chance.choice(["", "", "/", " "])

    for _ in range(300):
        rules = {f"{folder}.gitignore": "\n".join(rule() for _ in range(4)) for folder in ("", "a/")}
        write(tmp_path, rules)
        command = ["git", "ls-files", "-z", "--others", "--exclude-per-directory=.gitignore"]
        listed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
        assert sorted(walk_files(tmp_path)) == sorted(listed.split("\0")[:-1]), rules
