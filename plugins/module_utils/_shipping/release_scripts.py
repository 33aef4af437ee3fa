"""Shell functions for the folders under one gpu_deploy_dest."""

from __future__ import annotations

from .._linux.script import ShellFunction

LIST_RELEASES = ShellFunction(r"""
    list_releases() (
      for folder in "$1"/releases/*; do
        [ ! -e "$folder" ] || printf '%s\0' "${folder##*/}"
      done
    )""")

READ_RELEASE_RECORDS = ShellFunction(r"""
    read_release_records() (
      for record in "$1"/*.json; do
        [ ! -e "$record" ] || head -n 1 "$record"
      done
    )""")

READ_CURRENT_LINK = ShellFunction(r"""
    read_current_link() {
      if [ -L "$1" ]; then readlink "$1"; else [ ! -e "$1" ]; fi
    }""")

# Each path follows a letter: l for a link, d a folder, w a file that is newer than the stamp, f another file.
_WALK = ShellFunction(r"""
    walk_folder() {
      for path in "$1"/* "$1"/.[!.]* "$1"/..?*; do
        # shellcheck disable=SC3013  # every /bin/sh has -nt
        if [ -L "$path" ]; then printf 'l%s\0' "$path"
        elif [ -d "$path" ]; then printf 'd%s\0' "$path"; walk_folder "$path" "$2"
        elif [ "$path" -nt "$2" ]; then printf 'w%s\0' "$path"
        elif [ -e "$path" ]; then printf 'f%s\0' "$path"
        fi
      done
    }""")

WALK_RELEASE = ShellFunction(
    r"""
    walk_release() (
      cd "$1" || exit
      walk_folder . "$2"
    )""",
    _WALK,
)

HASH_FILES = ShellFunction(r"""
    hash_files() (
      for file; do sha256sum <"$file"; done
    )""")

MAKE_SHARED = ShellFunction(r"""
    make_shared() (
      owner=$1
      shift
      for path; do
        [ -e "$path" ] || [ -L "$path" ] || { mkdir -p "$path"; chown "$owner" "$path"; }
      done
    )""")

# Out of releases/ first, so that an interruption leaves no half release there.
REMOVE_RELEASE = ShellFunction(r"""
    remove_release() (
      folder=$1 record=$2 aside=$3
      rm -rf "$aside"
      mv -T "$folder" "$aside"
      rm -f "$record"
      rm -rf "$aside"
    )""")

CLEAR_RELEASE_LEFTOVERS = ShellFunction(r"""
    clear_release_leftovers() (
      dest=$1 records=$2
      rm -rf "$records/incoming" "$records"/*.new
      [ ! -L "$dest/current.new" ] || rm "$dest/current.new"
      for record in "$records"/*.json; do
        name=${record##*/}
        [ -e "$dest/releases/${name%.json}" ] || rm -f "$record"
      done
    )""")
