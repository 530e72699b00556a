package Test::Fanout;

# Test::Nginx::Socket with the module loaded and servers to call: see t/README.md.

use Test::Fanout::Sandbox;    # first: Test::Nginx reads its environment as it loads
use Test::Nginx::Socket -Base;

use Test::Fanout::Assert;
use Test::Fanout::Block;
use Test::Fanout::Certificates;
use Test::Fanout::Client;
use Test::Fanout::Http2;
use Test::Fanout::Nginx;
use Test::Fanout::Steps;

our @EXPORT = (
    @Test::Fanout::Assert::EXPORT,       @Test::Fanout::Block::EXPORT,
    @Test::Fanout::Certificates::EXPORT, @Test::Fanout::Client::EXPORT,
    @Test::Fanout::Http2::EXPORT,        @Test::Fanout::Nginx::EXPORT,
    @Test::Fanout::Sandbox::EXPORT,      @Test::Fanout::Steps::EXPORT,
);

1;
