#!/bin/sh
exec taskset -c 0 "$@"
