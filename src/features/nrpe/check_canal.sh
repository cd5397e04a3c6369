#!/bin/sh
# A Nagios plugin. `service NAME` asks systemd, and `answer FILE` passes on what a timer has found.
case "${1:-}" in
service)
    state=$(systemctl is-active "$2" 2>&1)
    if [ "$state" = active ]; then
        echo "OK: $2 is running"
        exit 0
    fi
    echo "CRITICAL: $2 is $state"
    exit 2
    ;;
answer)
    if [ -z "$(find "$2" -mmin -5 2>/dev/null)" ]; then
        echo "UNKNOWN: $2 has not been written for five minutes; look at its systemd timer"
        exit 3
    fi
    cat "$2"
    grep -q '^OK' "$2" || exit 2
    ;;
*)
    echo "UNKNOWN: give 'service NAME' or 'answer FILE'"
    exit 3
    ;;
esac
