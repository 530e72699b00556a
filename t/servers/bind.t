# fanout_bind: the address that connections come from.

use lib 't/lib';
use Test::Fanout;
use Test::Fanout::Formats;

add_block_preprocessor(sub {
    $_[0]->set_value(http_config => <<'END');
    server {
        listen 127.0.0.1:$TEST_NGINX_PORT_1;
        listen unix:$TEST_NGINX_SANDBOX/own.sock;
        default_type application/json;
        return 200 '{"from":"$remote_addr","port":"$remote_port","connection":$connection}';
    }
END
});

sub result { fetch_json(shift)->{results}{a} }

run_blocks;

__DATA__

=== an address, one with a port, and off; for batches too
--- config
    fanout_bind 127.0.0.2;
    location /      { fanout_task a http://127.0.0.1:$TEST_NGINX_PORT_1; }
    location /off   { fanout_task a http://127.0.0.1:$TEST_NGINX_PORT_1; fanout_bind off; }
    location /port  { fanout_task a http://127.0.0.1:$TEST_NGINX_PORT_1; fanout_bind 127.0.0.3:$TEST_NGINX_PORT_2; }
    location /unix  { fanout_task a http://unix:$TEST_NGINX_SANDBOX/own.sock:/; }
    location /batch { fanout_batch http://$TEST_NGINX_BACKEND; }
--- scenario
matches result('/')->{body},     { from => '127.0.0.2' };
matches result('/off')->{body},  { from => '127.0.0.1' };
matches result('/port')->{body}, { from => '127.0.0.3', port => $TEST_NGINX_PORT_2 };
matches result('/unix')->{body}, { from => 'unix:' };
batch [ item(1, '/') ];
matches backend->requests, [ { client => '127.0.0.2' } ];



=== from a variable; a connection is reused only from the same address
--- config
    location / { fanout_task a http://127.0.0.1:$TEST_NGINX_PORT_1; fanout_bind $arg_from; }
--- scenario
my @seen = map { result("/?from=$_")->{body} } '127.0.0.2', '127.0.0.3', '', '127.0.0.2';
is_deeply [ map { $_->{from} } @seen ], [qw(127.0.0.2 127.0.0.3 127.0.0.1 127.0.0.2)];
is $seen[3]{connection}, $seen[0]{connection};

is result('/?from=nowhere')->{body}{from}, '127.0.0.1', 'as with proxy_bind, what is no address binds nothing';
is nginx->log_lines(qr/\[error\].*invalid local address/), 1;
matches result('/?from=192.0.2.1'), { error => 'connect', message => qr/^bind\(\) failed \(\d+: / };
is nginx->log_lines(qr/bind\(192\.0\.2\.1:0\) failed/), 1;



=== transparent does what it does for proxy_bind, with the right to it or without
--- config
    location /fanout { fanout_task a http://127.0.0.1:$TEST_NGINX_PORT_1; fanout_format raw; fanout_bind 127.0.0.2 transparent; }
    location /proxy  { proxy_pass http://127.0.0.1:$TEST_NGINX_PORT_1; proxy_bind 127.0.0.2 transparent; }
--- expected_alert: IP_TRANSPARENT|capset|PR_SET_KEEPCAPS
--- scenario
my ($ours, $theirs) = map { fetch($_)->{body} =~ /"from":"127\.0\.0\.2"/ ? 'bound' : 'refused' } '/fanout', '/proxy';
is $ours, $theirs;
