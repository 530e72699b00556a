# An answer that is made from several responses may be cached no more than any of them.

use lib 't/lib';
use Test::Fanout;

run_blocks;

__DATA__

=== one user's private page is not cached for the next
--- http_config
    proxy_cache_path $TEST_NGINX_SANDBOX/cache keys_zone=pages:1m;
--- backend
'/private' => sub ($request) { reply_json({ user => $request->{headers}{cookie} }, 200, 'Cache-Control: private, no-store', 'Vary: Cookie') },
'/varies'  => sub ($request) { reply_json({ user => $request->{headers}{cookie} }, 200, 'Vary: Cookie') },
'/cookie'  => sub ($request) { reply_json({ user => $request->{headers}{cookie} }, 200, 'Set-Cookie: seen=1') },
'/news'    => reply_json({}, 200, 'Vary: Accept-Language')
--- config
    location /front/ { proxy_pass http://127.0.0.1:$TEST_NGINX_SERVER_PORT/; proxy_cache pages; proxy_cache_valid 200 1m; }
    location / {
        fanout_task me   http://$TEST_NGINX_BACKEND forward;
        fanout_task news http://$TEST_NGINX_BACKEND/news;
        fanout_format merge;
        if ($arg_expires) { expires 1h; }
    }
--- scenario
for my $path (map { ($_, "$_?expires=1") } qw(private varies cookie)) {
    is fetch_json("/front/$path", headers => ["Cookie: $_"])->{user}, $_, "$path for $_" for qw(ada bob);
}



=== in every format, it has the restrictions of any part and the Vary of all
--- backend
'/a' => reply(200, '', 'Cache-Control: Private="X-User", max-age=5', 'Vary: Cookie, accept-language'),
'/b' => reply(200, '', 'Cache-Control: public', 'Cache-Control: no-cache', 'Vary: Accept-Language', 'Vary: Origin'),
'/c' => reply(200, '', 'Cache-Control: no-store', 'Vary: *'),
'/d' => reply(200, '', 'Cache-Control: public, max-age=5'),
'/e' => reply(500),
'/f' => reply(200, '', 'Vary: ' . join ', ', map {"X-$_"} 1 .. 500)
--- config eval
CORE::join '', map { <<"END" } qw(json html bodies merge prometheus), 'jq 1';
    location /@{[ s/ .*//r ]} { fanout_map \$arg_do http://\$TEST_NGINX_BACKEND/\$fanout_item optional; fanout_format $_; }
END
--- scenario
my %expected = (
    'a,b,d' => [ 'private, no-cache', 'Cookie, accept-language, Origin' ],
    'a,c'   => [ 'private, no-store', '*' ],
    'a,e'   => [ 'private, no-store', 'Cookie, accept-language' ],
    'd'     => [ undef,               undef ],
    'f'     => [ undef,               '*' ],
);
for my $format (qw(json html bodies merge prometheus jq)) {
    is_deeply [ fetch("/$format?do=$_")->{headers}->@{qw(cache-control vary)} ], $expected{$_}, "$format $_" for sort keys %expected;
}



=== a hidden part counts, and under raw so does a task that leads to the answer
--- backend
'/me'   => reply_json({ id => 7 }, 200, 'Cache-Control: private', 'Vary: Cookie'),
'/7'    => reply(200, 'orders', 'Cache-Control: public, max-age=60, s-maxage=600', 'Vary: Origin')
--- config eval
CORE::join '', map { <<"END" } qw(bodies raw);
    location /$_ {
        fanout_task me http://\$TEST_NGINX_BACKEND/me hidden;
        fanout_set  \$id me /id;
        fanout_task orders http://\$TEST_NGINX_BACKEND/\$id after=me;
        fanout_format $_;
    }
END
--- scenario
matches fetch('/bodies')->{headers}, { 'cache-control' => 'private', vary => 'Cookie, Origin' };
matches fetch('/raw')->{headers}, { 'cache-control' => 'private, max-age=60', vary => 'Origin, Cookie' };



=== a passed Cache-Control is the strictest, and a passed Expires the earliest
--- backend
'/long'   => reply(200, '', 'Cache-Control: public, max-age=600, s-maxage=900, immutable, stale-if-error=9', 'Expires: Wed, 21 Oct 2099 07:28:00 GMT'),
'/short'  => reply(200, '', 'Cache-Control: public, max-age=5, must-revalidate', 'Expires: Tue, 21 Oct 2098 07:28:00 GMT'),
'/own'    => reply(200, '', 'Cache-Control: private, max-age=60'),
'/silent' => reply(200)
--- config
    location / { fanout_map $arg_do http://$TEST_NGINX_BACKEND/$fanout_item; fanout_pass_header Cache-Control Expires; }
--- scenario
my %expected = (
    'long'        => 'public, max-age=600, s-maxage=900, stale-if-error=9, immutable',
    'long,short'  => 'public, max-age=5, s-maxage=5, must-revalidate',
    'long,own'    => 'private, max-age=60',
    'long,silent' => 'max-age=600, s-maxage=900',
    'silent'      => undef,
);
is fetch("/?do=$_")->{headers}{'cache-control'}, $expected{$_}, $_ for sort keys %expected;
like fetch('/?do=long,short')->{headers}{expires}, qr/2098/;



=== expires does not replace a restriction
--- backend
'/own' => reply(200, '', 'Cache-Control: private'), '/bad' => reply(500)
--- config
    expires 1h;
    location /    { fanout_map $arg_do http://$TEST_NGINX_BACKEND/$fanout_item optional; }
    location /off { fanout_map $arg_do http://$TEST_NGINX_BACKEND/$fanout_item optional; expires off; add_header X-Sent $sent_http_cache_control; }
--- scenario
my %expected = (good => 'max-age=3600', own => "private\nmax-age=3600", bad => "no-store\nmax-age=3600");
is fetch("/?do=$_")->{headers}{'cache-control'}, $expected{$_}, $_ for sort keys %expected;
matches fetch('/off?do=bad')->{headers}, { 'cache-control' => 'no-store', 'x-sent' => 'no-store' };



=== one part's ETag or Last-Modified is not passed on as that of another body
--- backend
'/tagged' => reply(200, '', 'ETag: "1"'), '/plain' => reply(200, 'plain')
--- config
    location /raw { fanout_map plain,tagged http://$TEST_NGINX_BACKEND/$fanout_item; fanout_concurrency 1; fanout_format raw; fanout_pass_header ETag; }
--- scenario
matches fetch('/raw'), { body => 'plain', headers => { etag => undef } };
