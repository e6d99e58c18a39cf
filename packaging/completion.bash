# Bash completion for ringcached and ringctl. The words come from --help, so they cannot go stale.
# shellcheck shell=bash

_ringcached() {
    local word=$2 previous=$3 pattern='--[a-z][a-z0-9-]+'
    case $previous in
    --config | --*-file | --data-dir | backup | restore | verify) return ;; # file names, by default
    esac
    [[ $1 == *ringctl && $word != -* ]] && pattern='^  [a-z][a-z-]+'
    mapfile -t COMPREPLY < <(compgen -W "$("$1" --help | grep -oE -- "$pattern")" -- "$word")
}

complete -o default -F _ringcached ringcached ringctl
