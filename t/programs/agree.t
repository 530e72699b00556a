# fanout_agree: only successes that agree count.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Formats;

run_blocks;

__DATA__

=== the largest set counts, and of equals the earliest declared
--- backend
'*' => sub ($request) {
    my ($value, $late) = $request->{path} =~ m{^/(.)(late)?};
    ($late ? delay(0.05) : ()), $value eq 'x' ? reply(500) : $value eq 'e' ? reply(200, 'text') : reply_json({ v => $value, own => $request->{path} });
}
--- config
    fanout_agree .v;
    location /all      { fanout_map $arg_ids http://$TEST_NGINX_BACKEND/$fanout_item; }
    location /majority { fanout_map $arg_ids http://$TEST_NGINX_BACKEND/$fanout_item; fanout_require majority; }
    location /one      { fanout_map $arg_ids http://$TEST_NGINX_BACKEND/$fanout_item; fanout_require 1; }
--- scenario
for (
    [ '/all?ids=a1,a2',             200, 'yy' ],
    [ '/all?ids=a1,b1,b2',          502, 'nyy' ],
    [ '/majority?ids=a1,b1,b2',     200, 'nyy' ],
    [ '/majority?ids=a1,b1,c1',     502, 'ynn' ],
    [ '/majority?ids=x1,a1,b1',     502, '-yn' ],
    [ '/one?ids=alate,b1,b2,alate2', 200, 'ynny' ],
    [ '/one?ids=e1,e2,a1',          200, 'nny' ],
    [ '/one?ids=e1,e2',             502, 'nn' ],
) {
    my ($path, $status, $expected) = @$_;
    my $response = fetch($path);
    my @agrees   = map { decode_json($response->{body})->{results}{$_}{agrees} } report_keys($response->{body})->@*;
    is "$response->{status} " . join('', map { !defined ? '-' : $_ ? 'y' : 'n' } @agrees), "$status $expected", $path;
}



=== raw answers from the set once it is large enough, and never without it
--- backend
'/odd'   => reply(200, 'odd'),
'/other' => reply(200, 'other'),
'/one'   => reply(200, 'same'),
'/two'   => [ gate('two'), reply(200, 'same') ],
'/hang'  => hang,
'*'      => reply(503, 'down')
--- config
    location / {
        fanout_map $arg_ids http://$TEST_NGINX_BACKEND/$fanout_item;
        fanout_agree .;
        fanout_require 2;
        fanout_stragglers cancel;
        fanout_format raw;
    }
--- scenario
my $client = start('/?ids=odd,one,two,hang');
backend->wait_for(requests => 4);
ok !$client->answered, 'two successes are not enough';
backend->release('two');
matches $client->response, { status => 200, body => 'same' };
is nginx->log_lines(qr/\[warn\].*task "odd" disagrees with "one", location: "\/"/), 1;

matches fetch('/?ids=odd,other'), { status => 502, body => qr/"agrees":false/ };
matches fetch('/?ids=down,down2'), { status => 503, body => 'down' };



=== it fails as soon as too few can agree
--- backend
'/hang' => hang
--- config
    location / {
        fanout_map a,b,hang http://$TEST_NGINX_BACKEND/$fanout_item;
        fanout_agree .target;
        fanout_stragglers cancel;
    }
--- request
GET /
--- error_code: 502
--- json
results => { a => { agrees => true }, b => { ok => true, agrees => false }, hang => { error => 'cancelled' } }



=== optional tasks are compared, but cannot outvote
--- backend
'/real' => reply_json('{"a": 1, "b": 100}'),
'/same' => reply_json('{"b": 1e2, "a": 1.0}'),
'*'     => reply_json('2')
--- config
    location / {
        fanout_map 1,2,same http://$TEST_NGINX_BACKEND/$fanout_item name=shadow optional;
        fanout_task real http://$TEST_NGINX_BACKEND/real;
        fanout_agree .;
        fanout_format ndjson;
    }
--- scenario
my %agrees = map { $_->{name} // 'status' => $_->{agrees} // $_->{status} } map { decode_json $_ } split /\n/, fetch('/')->{body};
matches \%agrees, { 'shadow/1' => false, 'shadow/2' => false, 'shadow/same' => true, real => true, status => 200 };



=== disagreements are counted after detaching, also where no task was needed
--- backend
'/late' => [ gate('late'), reply(200, 'other') ],
'*'     => reply(200, 'same')
--- config
    fanout_agree .;
    fanout_stragglers detach;
    location = /metrics { fanout_metrics; }
    location /two  { fanout_map late,a,b http://$TEST_NGINX_BACKEND/$fanout_item; fanout_require 2; }
    location /none { fanout_map late,a,b http://$TEST_NGINX_BACKEND/$fanout_item; fanout_require 0; }
--- scenario
is_deeply [ map { fetch($_)->{status} } qw(/two /none) ], [ 200, 202 ];
backend->release('late');
wait_until 'both have ended', sub { nginx->log_lines(qr/detached fanout finished: 3 succeeded/) == 2 };
is nginx->log_lines(qr/task "late" disagrees with "a"/), 2;
is samples(fetch('/metrics')->{body})->{qq(fanout_disagreements_total{location="$_"})}, 1, $_ for qw(/two /none);



=== a task that gives others a value is no rival of theirs
--- config
    location / {
        fanout_task token http://$TEST_NGINX_BACKEND/token;
        fanout_set $token token /method;
        fanout_map $arg_ids http://$TEST_NGINX_BACKEND/$token after=token name=read;
        fanout_agree .target;
        fanout_require 2;
    }
--- scenario
matches fetch_json('/?ids=1,2'), { results => { token => { ok => true, agrees => undef }, 'read/1' => { agrees => true } } };
is_deeply [ map { fetch("/?ids=$_")->{status} } '1,2', '1' ], [ 200, 502 ];



=== a body that merge turns down has no vote
--- backend
'/1' => reply_json('{"a": 1}'),
'*'  => reply_json('[1]')
--- config
    location / {
        fanout_map 1,2,3 http://$TEST_NGINX_BACKEND/$fanout_item;
        fanout_agree type;
        fanout_require 2;
        fanout_format merge;
    }
--- request
GET /
--- error_code: 502
--- json
results => { 1 => { agrees => true }, 2 => { error => 'protocol' }, 3 => { error => 'protocol' } }



=== raw has no answer if only a hidden task is in the set
--- config
    location / {
        fanout_task reference http://$TEST_NGINX_BACKEND/1 hidden;
        fanout_task shown     http://$TEST_NGINX_BACKEND/$arg_path;
        fanout_agree .target;
        fanout_require 1;
        fanout_format raw;
    }
--- request eval
[ 'GET /?path=1', 'GET /?path=2' ]
--- error_code eval
[ 200, 502 ]



=== null agrees with nothing, unless it is inside a value
--- backend
'*' => reply_json({ error => 'no such account' })
--- config
    fanout_require 2;
    location /bare    { fanout_map a,b http://$TEST_NGINX_BACKEND/$fanout_item; fanout_agree .balance; }
    location /nothing { fanout_map a,b http://$TEST_NGINX_BACKEND/$fanout_item; fanout_agree empty; }
    location /wrapped { fanout_map a,b http://$TEST_NGINX_BACKEND/$fanout_item; fanout_agree [.balance]; }
--- request eval
[ 'GET /bare', 'GET /nothing', 'GET /wrapped' ]
--- error_code eval
[ 502, 502, 200 ]
