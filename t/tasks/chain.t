# after= and fanout_set: tasks that wait for others and use their answers.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Formats;

run_blocks;

__DATA__

=== a task waits for all that it names, and the rest run side by side
--- backend
'/a' => [ gate('a'), reply(200) ],
'/b' => [ gate('b'), reply(200) ]
--- config
    location / {
        fanout_task both http://$TEST_NGINX_BACKEND/both after=a,b;
        fanout_task one  http://$TEST_NGINX_BACKEND/one  after=a;
        fanout_task a    http://$TEST_NGINX_BACKEND/a;
        fanout_task b    http://$TEST_NGINX_BACKEND/b;
    }
--- scenario
my $client = start('/');
backend->wait_for(in_flight => 2);
backend->release('a');
backend->wait_for(requests => 3);
is backend->requests->[2]{path}, '/one';
backend->release('b');
my $response = $client->response;
is $response->{status}, 200;
is_deeply report_keys($response->{body}), [qw(both one a b)];



=== a waiting task holds no runner
--- config
    location / {
        fanout_task c http://$TEST_NGINX_BACKEND/c after=b;
        fanout_task b http://$TEST_NGINX_BACKEND/b after=a;
        fanout_task a http://$TEST_NGINX_BACKEND/a;
        fanout_concurrency 1;
    }
--- request
GET /
--- received
map { +{ path => $_ } } qw(/a /b /c)



=== a failure, even an optional one, fails everything after it
--- backend
'/bad' => reply(500)
--- config
    location / {
        fanout_task a http://$TEST_NGINX_BACKEND/bad optional;
        fanout_task b http://$TEST_NGINX_BACKEND/ after=a;
        fanout_task c http://$TEST_NGINX_BACKEND/ after=b;
    }
--- request
GET /
--- error_code: 502
--- json
results => { b => { error => 'dependency', message => qr/\ba\b/ }, c => { error => 'dependency' } }, failed => 3
--- received
{ path => '/bad' }



=== a task is left out with the one that it follows
--- config
    location / {
        fanout_task c http://$TEST_NGINX_BACKEND/ after=b,z;
        fanout_task b http://$TEST_NGINX_BACKEND/ after=a;
        fanout_task a http://$TEST_NGINX_BACKEND/ if=$arg_on;
        fanout_task z http://$TEST_NGINX_BACKEND/;
    }
--- scenario
is_deeply report_keys(fetch('/')->{body}),      ['z'];
is_deeply report_keys(fetch('/?on=1')->{body}), [qw(c b a z)];



=== after= a group waits for all of it, and an empty group has succeeded
--- fleet: 2
--- backend
'/bad'  => reply(500),
'/slow' => [ delay(0.02), reply(200) ]
--- config
    location / {
        fanout_map $arg_do http://$TEST_NGINX_BACKEND/$fanout_item name=prepare;
        fanout_each http://fleet/commit name=commit after=prepare;
        fanout_task done http://$TEST_NGINX_BACKEND/done after=commit;
    }
--- scenario
is fetch_json('/?do=slow,quick')->{succeeded}, 5;
is_deeply [ map { $_->{path} } backend->requests->@[ 2 .. 4 ] ], [qw(/commit /commit /done)];
is fetch_json('/')->{succeeded}, 3;
matches fetch_json('/?do=quick,bad'), { succeeded => 1, results => { done => { error => 'dependency' } } };
is scalar backend->requests('/commit')->@*, 4;



=== fanout_set follows a JSON Pointer, and the value stays text
--- backend
'/user' => reply(200, qq(\xef\xbb\xbf{"id": 9007199254740993, "a/b": {"m~n": [0, 1.10]}, "on": false, "name": "\\u00e9 \\"/?&"}))
--- config
    location / {
        fanout_task user http://$TEST_NGINX_BACKEND/user;
        fanout_set $id   user /id;
        fanout_set $deep user /a~1b/m~0n/1;
        fanout_set $on   user /on;
        fanout_set $name user /name;
        fanout_task next http://$TEST_NGINX_BACKEND/$id/$deep?on=$on&name=$name after=user
            method=POST "header=X-Id: $id" 'body={"id":$id,"name":"$name"}';
        fanout_report_body off;
    }
--- request
GET /
--- received
{ path => '/user' },
{
    target  => '/9007199254740993/1.10?on=false&name=%C3%A9%20%22%2F%3F%26',
    headers => { 'x-id' => '9007199254740993' },
    body    => qq({"id":9007199254740993,"name":"\xc3\xa9 \\"/?&"}),
}
--- json
results => { user => { ok => true, body => undef } }



=== a value that is missing, null or unsafe fails the task that uses it, and only that
--- backend
'/missing' => reply_json({}),
'/null'    => reply_json({ id => undef }),
'/text'    => reply(200, 'id'),
'/empty'   => reply(200),
'/dots'    => reply_json({ id => '..' })
--- config
    location / {
        fanout_task first http://$TEST_NGINX_BACKEND;
        fanout_set $id first /id;
        fanout_task uses  http://$TEST_NGINX_BACKEND/uses/$id after=first;
        fanout_task other http://$TEST_NGINX_BACKEND/other after=first;
    }
--- scenario
is_deeply outcomes(fetch("/$_")->{body}), { first => 200, uses => 'dependency', other => 200 }, $_
    for qw(missing null text empty);
is outcomes(fetch('/dots')->{body})->{uses}, 'invalid';
is backend->stats->{requests}, 10;



=== an array gives its elements as the items, each whole and once
--- backend
'/user' => reply_json('{"orders": [7, "a,b", "x%20+y", 7, 12345678901234567890]}')
--- config
    location / {
        fanout_task user http://$TEST_NGINX_BACKEND/user;
        fanout_set $orders user /orders;
        fanout_map $orders http://$TEST_NGINX_BACKEND/o/$fanout_item name=order after=user;
        fanout_task last http://$TEST_NGINX_BACKEND/last after=order;
        fanout_concurrency 1;
    }
--- request
GET /
--- received
map { +{ target => $_ } } qw(/user /o/7 /o/a%2Cb /o/x%2520%2By /o/12345678901234567890 /last)
--- scenario
is_deeply report_keys(answer), [ 'user', (map {"order/$_"} 7, 'a,b', 'x%20+y', '12345678901234567890'), 'last' ];



=== a list that is unknown or too long is one result under its name, and an empty one is none
--- backend
'/bad'     => reply(500),
'/missing' => reply_json({}),
'/long'    => reply_json({ ids => [ 1 .. 4 ] }),
'/empty'   => reply_json({ ids => [] }),
'/text'    => reply_json({ ids => '1, 2' })
--- config
    location / {
        fanout_task first http://$TEST_NGINX_BACKEND;
        fanout_set $ids first /ids;
        fanout_map $ids http://$TEST_NGINX_BACKEND/$fanout_item name=each after=first;
        fanout_max_tasks 3;
    }
--- scenario
for (
    [ bad     => 502, { first => 500, each => 'dependency' } ],
    [ missing => 502, { first => 200, each => 'dependency' } ],
    [ long    => 502, { first => 200, each => 'too_large' } ],
    [ empty   => 200, { first => 200 } ],
    [ text    => 200, { first => 200, 'each/1' => 200, 'each/2' => 200 } ],
) {
    my ($path, @expected) = @$_;
    my $response = fetch("/$path");
    is_deeply [ $response->{status}, outcomes($response->{body}) ], \@expected, $path;
}
is backend->stats->{requests}, 7;



=== a list that is not yet known keeps a requirement open
--- backend
'/first' => reply_json([ 1, 2, 3 ]),
'/hang'  => hang
--- config
    location / {
        fanout_task first http://$TEST_NGINX_BACKEND;
        fanout_set $ids first "";
        fanout_map $ids http://$TEST_NGINX_BACKEND/$fanout_item name=each after=first;
        fanout_stragglers cancel;
        fanout_timeout 1s;
    }
--- request
GET /first
--- json
succeeded => 4, unfinished => 0
--- scenario
my $response = fetch('/hang');
is $response->{status}, 504;
matches outcomes($response->{body}), exactly { first => 'timeout', each => qr/^(timeout|dependency)$/ };



=== two locations may give one variable different meanings
--- backend
'/first' => reply_json({ a => 'A', b => 'B' })
--- config
    location /a {
        fanout_task first http://$TEST_NGINX_BACKEND/first;
        fanout_set $value first /a;
        fanout_task then http://$TEST_NGINX_BACKEND/$value after=first;
    }
    location /b {
        fanout_task first http://$TEST_NGINX_BACKEND/first;
        fanout_set $value first /b;
        fanout_task then http://$TEST_NGINX_BACKEND/$value after=first;
    }
--- scenario
is fetch_json("/$_")->{results}{then}{body}{target}, uc "/$_" for qw(a b);



=== if= may ask an earlier answer, or each item
--- backend
'/on'  => reply_json({ admin => 1 }),
'/off' => reply_json({ admin => 0 })
--- config
    location / {
        fanout_task user http://$TEST_NGINX_BACKEND;
        fanout_set $admin user /admin;
        fanout_task audit http://$TEST_NGINX_BACKEND/ after=user if=$admin;
        fanout_task trail http://$TEST_NGINX_BACKEND/ after=audit;
        fanout_map 0,1 http://$TEST_NGINX_BACKEND/ name=id if=$fanout_item;
    }
--- scenario
is_deeply report_keys(fetch('/on')->{body}),  [qw(user audit trail id/1)];
is_deeply report_keys(fetch('/off')->{body}), [qw(user id/1)];



=== a value reaches a task further down the chain, and leaves nginx's variable of that name alone
--- backend
'/first' => reply_json({ id => 7 })
--- config
    location /chain {
        fanout_task a http://$TEST_NGINX_BACKEND/first;
        fanout_set $id a /id;
        fanout_task b http://$TEST_NGINX_BACKEND/ after=a;
        fanout_task c http://$TEST_NGINX_BACKEND/${id}th after=b;
    }
    location ~ ^/users/(?<id>\d+) { fanout_task c http://$TEST_NGINX_BACKEND/$id; }
--- scenario
is fetch_json('/chain')->{results}{c}{body}{target},   '/7th';
is fetch_json('/users/8')->{results}{c}{body}{target}, '/8';
