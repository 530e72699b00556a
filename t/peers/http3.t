# HTTP/3 clients, played by aioquic.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Tools;

plan skip_all => 'nginx is built without HTTP/3' if !nginx->built_with('http_v3');
plan skip_all => 'needs FANOUT_TEST_HTTP3' if !$ENV{FANOUT_TEST_HTTP3} && !missing('aioquic');

our @CLIENT = ($ENV{FANOUT_TEST_HTTP3}, 't/peers/http3/client.py', $ENV{TEST_NGINX_PORT_1});

certificate 'site', names => 'DNS:localhost';

run_blocks;

__DATA__

=== an HTTP/3 client cancels its stream, and keeps its connection
--- fleet: 3
--- backend
'*' => [ gate, reply ]
--- config
    listen 127.0.0.1:$TEST_NGINX_PORT_1 quic;
    ssl_certificate     $TEST_NGINX_SANDBOX/site.crt;
    ssl_certificate_key $TEST_NGINX_SANDBOX/site.key;
    location /json   { fanout_each http://fleet; }
    location /ndjson { fanout_each http://fleet; fanout_format ndjson; }
--- scenario
my $tasks;
for my $path ('/json', '/ndjson') {
    my $client = IPC::Run::start([ @::CLIENT, $path ], '<pipe', \*INPUT);
    backend->wait_for(requests => $tasks += 3);
    syswrite INPUT, "\n";
    my $cancelled = eval { backend->wait_for(closed_by_peer => $tasks) };
    close INPUT;
    ok $client->finish && $cancelled, $path;
}



=== with fanout_buffering off, a body that breaks does not look whole
--- backend
'/broken' => [ head(200, 'Transfer-Encoding: chunked'), raw("1\r\na\r\n"), delay(0.05), hangup ]
--- config
    listen 127.0.0.1:$TEST_NGINX_PORT_1 quic;
    ssl_certificate     $TEST_NGINX_SANDBOX/site.crt;
    ssl_certificate_key $TEST_NGINX_SANDBOX/site.key;
    location /one { fanout_task a http://$TEST_NGINX_BACKEND/$arg_p; fanout_format raw; fanout_buffering off; }
--- scenario
my $ending = sub ($path) { output_of [ @::CLIENT, "/one?p=$path", 'wait' ] };
is $ending->('good'),   "whole\n";
is $ending->('broken'), "reset\n";
