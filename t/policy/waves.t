# fanout_concurrency as a share, fanout_stragglers drain, and "sent".

use lib 't/lib';
use Test::Fanout;

run_blocks;

__DATA__

=== a wave is a share of the tasks, and at least one
--- fleet: 10
--- backend
map { ("/$_" => [ gather($_), delay(0.005), reply ]) } 1, 2, 5
--- config
    location = /1 { fanout_each http://fleet; fanout_concurrency 1%; }
    location = /2 { fanout_each http://fleet; fanout_concurrency 25%; }
    location = /5 { fanout_each http://fleet; fanout_concurrency 50%; }
--- scenario
for my $wave (1, 2, 5) {
    is fetch_json("/$wave")->{succeeded}, 10;
    is backend->stats->{peak}, $wave;
}



=== after a failure, drain starts nothing and waits for what is in flight, with its retries
--- backend
'/bad' => reply(500), '/slow' => in_turn([ gate, reply(503) ], reply)
--- config
    location / {
        fanout_map slow,bad,next http://$TEST_NGINX_BACKEND/$fanout_item name=all;
        fanout_task later http://$TEST_NGINX_BACKEND/later after=all;
        fanout_concurrency 2;
        fanout_stragglers drain;
        fanout_retries 1 backoff=1ms;
    }
--- scenario
my $client = start '/';
nginx->wait_for_log(qr{task "all/bad" failed});
ok !$client->answered;
backend->release;
my $response = $client->response;
is $response->{status}, 502;
matches decode_json($response->{body})->{results}, {
    'all/slow' => { ok    => true,        attempts => 2 },
    'all/next' => { error => 'cancelled', sent     => false },
    later      => { error => 'dependency' },
};
is backend->stats->{requests}, 3;



=== once the requirement is met, drain keeps the bodies that still come
--- backend
'/a' => reply_json({ a => 1 }), '/b' => [ delay(0.2), reply_json({ b => 2 }) ]
--- config
    location / {
        fanout_map b,a,c http://$TEST_NGINX_BACKEND/$fanout_item;
        fanout_concurrency 2;
        fanout_require 1;
        fanout_stragglers drain;
        fanout_format merge;
    }
--- request
GET /
--- response_body
{"b":2,"a":1}
--- received
({ path => qr{^/[ab]$} }) x 2



=== a timeout says whether anything was sent
--- backend
'/hang' => hang
--- config
    location / {
        fanout_task connecting http://$TEST_NGINX_STALLED timeout=100ms;
        fanout_task waiting    http://$TEST_NGINX_BACKEND/hang;
        fanout_task refused    http://$TEST_NGINX_REFUSED;
        fanout_task also       http://$TEST_NGINX_BACKEND/hang;
        fanout_task queued     http://$TEST_NGINX_BACKEND/hang;
        fanout_concurrency 2;
        fanout_timeout 1s;
    }
--- request
GET /
--- error_code: 504
--- json
results => {
    connecting => { error => 'timeout', sent => false },
    waiting    => { error => 'timeout', sent => true },
    refused    => { error => 'connect', sent => undef },
    queued     => { error => 'timeout', sent => false },
}



=== and so does a cancelled task, of any of its attempts
--- backend
'/hang' => hang, '/busy' => reply(503), '/wins' => [ gate, reply ]
--- config
    location / {
        fanout_task connecting http://$TEST_NGINX_STALLED;
        fanout_task waiting    http://$TEST_NGINX_BACKEND/hang;
        fanout_task pausing    http://$TEST_NGINX_BACKEND/busy;
        fanout_task wins       http://$TEST_NGINX_BACKEND/wins;
        fanout_retries 1 backoff=30s;
        fanout_require 1;
        fanout_stragglers cancel;
    }
--- scenario
my $client = start '/';
backend->wait_for(requests => 3);
nginx->wait_for_log(qr/attempt of task "pausing" failed/);
backend->release;
matches $client->json->{results}, { connecting => { sent => false }, waiting => { sent => true }, pausing => { sent => true } };
