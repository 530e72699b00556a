package Test::Fanout::Workers;

# Clients of a chosen worker, and the list of servers. The block's server needs these lines:
#
#     listen 127.0.0.1:$TEST_NGINX_PORT_1 reuseport;
#     location = /pid   { return 200 $pid; }
#     location /admin/  { fanout_admin; }

use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use Test::Fanout::Assert;
use Test::Fanout::Client;

our @EXPORT = qw(start_in servers);

# Sends a request to the worker with this process id, and returns the client.
sub start_in ($pid, $request, %option) {
    my $client;
    wait_until "worker $pid accepts a client", sub {
        $client = client(port => $ENV{TEST_NGINX_PORT_1});
        $client->request('/pid')->response->{body} == $pid;
    };
    return $client->request($request, %option);
}

# The entries of fanout_admin's list for one host, by server.
sub servers ($host) {
    return { map { $_->{server} => $_ } grep { $_->{host} eq $host } fetch_json('/admin/servers')->{servers}->@* };
}

1;
