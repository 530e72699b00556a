# Each command sets itself up on Debian and Ubuntu, and elsewhere says what to install.

.PHONY: help demo run module deb lint test test-peers test-released test-docs test-system test-asan \
	test-no-ssl test-module test-addon test-deb image-test test-deploy test-fresh matrix fuzz bench \
	soak soak-long soak-short clean

# The commands share one cargo target directory.
.NOTPARALLEL:

help: ## list these commands
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-14s %s\n", $$1, $$2 }' Makefile

demo: ## show a fan-out to 100 slow servers, and how a worker schedules
	@scripts/demo

run: ## keep the demo running until Ctrl-C, or with RECIPE=NAME a file of nginx-conf/recipes/
	@$(if $(RECIPE),scripts/recipe '$(RECIPE)',scripts/demo --stay)

module: ## build dist/ngx_http_fanout_module.so for the system's nginx, or NGINX_BINARY
	@scripts/module

deb: ## build a Debian package in dist/
	@scripts/deb

lint: ## run rustfmt, clippy, shellcheck, ruff and the check of imports
	@scripts/lint

test: ## run the unit tests, and t/ on the embedded nginx
	@scripts/test-unit
	@scripts/test embedded -j 4 t

test-peers: ## run t/peers, against Prometheus, Varnish, gRPC and other outside programs
	@scripts/test embedded t/peers

test-released: ## run the last release's t/ against this module
	@scripts/test released

test-docs: ## run the commands of docs/troubleshooting.md against the demo
	@scripts/test demo t/troubleshooting.t

test-system: ## run t/ and t/peers on the system's nginx
	@scripts/test system

test-asan: ## run t/ and t/peers under AddressSanitizer
	@scripts/test asan

test-no-ssl: ## run a fan-out in an nginx without SSL or threads
	@scripts/test-no-ssl

test-module: ## check make module by download, tarball and folder, and beside Lua
	@scripts/test-module

test-addon: ## run a fan-out after --add-dynamic-module, and after --add-module
	@scripts/test-addon

test-deb: deb ## install the package in a scratch root and run a fan-out
	@scripts/test-deb

image-test: ## build the image and curl it, with docker or else buildah
	@scripts/image-test

test-deploy: ## validate the files in deploy/ and run their nginx configurations
	@scripts/test-deploy

test-fresh: ## run make demo, make test and make test-peers in a fresh Debian root
	@scripts/test-fresh

matrix: ## run t/ and t/peers on nginx 1.22, 1.26, 1.28 and 1.30
	@scripts/matrix

fuzz: ## fuzz each parser for ten minutes
	@tools/fuzz/run

bench: ## measure the module beside Lua and njs
	@tools/bench/run

soak: ## run millions of tasks against faulty servers, and stored jobs through crashes
	@tools/soak/run
	@tools/soak/spool

soak-long: ## the same, with 100 million tasks
	@tools/soak/run --long
	@tools/soak/spool

soak-short: ## the same, briefly
	@tools/soak/run --short
	@tools/soak/spool --short

clean: ## remove all that was built
	@scripts/clean
