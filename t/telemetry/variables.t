# The $fanout_* variables, in headers and in the access log.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Formats;

sub logged {
    my ($path) = @_;
    my $line;
    wait_until "$path is logged", sub { ($line) = read_file("$ENV{TEST_NGINX_SANDBOX}/fanout.log") =~ /^\Q$path\E (.*)/m };
    return $line;
}

run_blocks;

__DATA__

=== add_header sees the counts, the failed names in declared order, and the time
--- backend
'/z'  => [ delay(0.05), reply(500) ],
'/a'  => reply(500)
--- config
    location / {
        fanout_map $arg_do http://$TEST_NGINX_BACKEND/$fanout_item;
        add_header X-Counts "$fanout_succeeded $fanout_failed" always;
        add_header X-Failed $fanout_failed_tasks always;
        add_header X-Time   $fanout_time always;
    }
--- scenario
matches fetch('/?do=z,fine,a')->{headers},
    { 'x-counts' => '1 2', 'x-failed' => 'z,a', 'x-time' => sub { /^\d+\.\d{3}$/ && $_ >= 0.045 && $_ < 40 } };
matches fetch('/?do=fine')->{headers}, { 'x-counts' => '1 0', 'x-failed' => undef };



=== a failed item's name cannot add a header
--- backend
'*' => reply(500)
--- config
    location / {
        fanout_map $arg_do http://$TEST_NGINX_BACKEND/$fanout_item;
        add_header X-Failed $fanout_failed_tasks always;
    }
--- scenario
matches fetch('/?do=a%0D%0ASet-Cookie:%20x=1%00')->{headers}, { 'x-failed' => qr/^a[ -~]+x=1[ -~]*$/, 'set-cookie' => undef };



=== the access log sees them however the request went
--- backend
'/bad'  => reply(500),
'/hang' => hang
--- http_config
    log_format fanout '$uri $fanout_succeeded $fanout_failed $fanout_failed_tasks $fanout_time';
--- config
    access_log $TEST_NGINX_SANDBOX/fanout.log fanout;
    location /json   { fanout_map ok,bad http://$TEST_NGINX_BACKEND/$fanout_item name=g; }
    location /ndjson { fanout_map ok,bad http://$TEST_NGINX_BACKEND/$fanout_item; fanout_format ndjson; }
    location /cancel { fanout_map ok,hang http://$TEST_NGINX_BACKEND/$fanout_item; fanout_require 1; fanout_stragglers cancel; }
    location /batch  { fanout_batch http://$TEST_NGINX_BACKEND; }
    location /plain  { return 200; }
--- scenario
my $client = client;
$client->request($_)->response for qw(/json /plain /ndjson /cancel);
batch [ item(one => '/ok'), item(two => '/bad') ];

like logged('/json'),   qr{^1 1 g/bad \d+\.\d{3}$};
like logged('/ndjson'), qr{^1 1 bad \d+\.\d{3}$};
like logged('/cancel'), qr{^1 0 -? \d+\.\d{3}$};
like logged('/batch'),  qr{^1 1 two \d+\.\d{3}$};
is logged('/plain'), '- - - -', 'nothing is left from the request before';



=== a value read before the fan-out is not kept
--- config
    location / {
        set $early "[$fanout_succeeded]";
        fanout_task t http://$TEST_NGINX_BACKEND/;
        add_header X-Counts "$early [$fanout_succeeded]";
    }
--- request
GET /
--- response_headers
X-Counts: [] [1]



=== a stream's trailer, and auth_request_set
--- needs: nginx->built_with('http_auth_request')
--- backend
'/bad' => reply(500)
--- config
    fanout_require 1;
    location /stream {
        fanout_map ok,bad http://$TEST_NGINX_BACKEND/$fanout_item;
        fanout_format ndjson;
        add_trailer X-Failed $fanout_failed_tasks;
    }
    location /check { fanout_map ok,bad http://$TEST_NGINX_BACKEND/$fanout_item; }
    location /guarded {
        auth_request /check;
        auth_request_set $failed $fanout_failed_tasks;
        proxy_set_header X-Failed $failed;
        proxy_pass http://$TEST_NGINX_BACKEND;
    }
--- scenario
like start('/stream', headers => ['Connection: close'])->rest, qr/\r\n0\r\nX-Failed: bad\r\n\r\n\z/;
is fetch_json('/guarded')->{headers}{'x-failed'}, 'bad';
