# Each command sets itself up on Debian and Ubuntu, and elsewhere says what to install.

.PHONY: help demo run module deb lint test test-peers test-suite test-install fuzz bench \
	bench-instructions soak clean

# The commands share one cargo target directory.
.NOTPARALLEL:

help: ## list these commands
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-19s %s\n", $$1, $$2 }' Makefile

demo: ## show a fan-out to 100 slow servers, and how a worker schedules
	@scripts/demo

run: ## keep the demo running until Ctrl-C, or with RECIPE=NAME a file of nginx-conf/recipes/
	@$(if $(RECIPE),scripts/recipe '$(RECIPE)',scripts/demo --stay)

module: ## build dist/ngx_http_fanout_module.so for the system's nginx, or NGINX_BINARY
	@scripts/build/module

deb: ## build a Debian package in dist/
	@scripts/build/deb

lint: ## run rustfmt, clippy, shellcheck, ruff, mypy and the check of imports
	@scripts/test/lint

test: ## run the unit tests, and t/ but for t/peers, on the embedded nginx
	@scripts/test/unit
	@scripts/test/suite embedded -j 4 $(filter-out t/peers/%,$(wildcard t/*.t t/*/*.t))

test-peers: ## run t/peers, against Prometheus, Varnish, gRPC and other outside programs
	@scripts/test/suite embedded t/peers

test-suite: ## run t/, or FILES, on the nginx that ON names: embedded, system, asan, released, demo or matrix
	@$(if $(filter matrix,$(ON)),scripts/test/matrix,scripts/test/suite '$(ON)' $(FILES))

INSTALLS = module no-ssl addon deb image deploy fresh
test-install: $(filter deb,$(WAY)) ## check one WAY to install: module, no-ssl, addon, deb, image, deploy or fresh
	@scripts/test/$(or $(filter $(INSTALLS),$(WAY)),$(error WAY must be one of: $(INSTALLS)))

fuzz: ## fuzz each parser for ten minutes
	@tools/fuzz/run

bench: ## measure the module beside Lua, njs and proxy_pass; SECTIONS=all adds the slow sections
	@tools/bench/run $(SECTIONS)

bench-instructions: ## count the instructions of five loads, and fail if one is over its budget
	@tools/instructions/run

soak: ## run tasks against faulty servers, stored jobs through crashes, and the checks of isolation; SIZE=short or long
	@tools/soak/run $(SIZE:%=--%)
	@tools/soak/spool $(filter --short,--$(SIZE))
	@test '$(SIZE)' = short || tools/soak/isolation/run

clean: ## remove all that was built
	@scripts/build/clean
