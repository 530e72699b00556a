# Clients that read a large report slowly, or not at all.

use lib 't/lib';
use Test::Fanout;

add_block_preprocessor(sub {
    my $block = shift;
    $block->set_value(fleet   => 4);
    $block->set_value(backend => q{'*' => reply(200, 'x' x 3_000_000), '/small' => reply(200, 'x' x 500)});
});

sub is_whole {
    my $report = shift;
    is decode_json($report =~ s/"(x+)"/length $1/ger)->{results}{$_}{body}, 3_000_000 for backend->fleet;
}

run_blocks;

__DATA__

=== a reader that pauses gets all of it, past fanout_timeout and a reload
--- config
    location /ping { return 204; }
    location /     { fanout_each http://fleet; fanout_timeout 2s; }
--- scenario
my $client = start '/', slow => 1;
is $client->head->{status}, 200;
is fetch('/ping')->{status}, 204, 'the worker is free meanwhile';
my $old = nginx->reload;
sleep 2;
is_whole $client->response->{body};
$client->leave;
nginx->wait_for_exit($old);



=== over HTTP/2, behind a small window
--- config
    location / { fanout_each http://fleet; }
--- scenario
my $client = http2_client(window => 100);
my $stream = $client->request('/');
is $client->head($stream)->{status}, 200;
is_whole $client->widen($stream)->response($stream)->{body};



=== a reader that stalls is dropped after send_timeout, and one that leaves at once
--- http_config
    fanout_keepalive 0;
--- config
    location /timeout { fanout_each http://fleet; send_timeout 100ms; }
    location /        { fanout_each http://fleet; }
--- scenario
my $descriptors = nginx->descriptors;
my ($stalled, $leaving) = map { start $_, slow => 1 } '/timeout', '/';
is $_->head->{status}, 200 for $stalled, $leaving;
$leaving->reset;
nginx->wait_for_log(qr/client timed out/);
wait_until 'both are closed', sub { nginx->descriptors == $descriptors };



=== limit_rate
--- config
    location / { fanout_each http://fleet/small; limit_rate 2k; }
--- request
GET /
--- json
succeeded => 4
